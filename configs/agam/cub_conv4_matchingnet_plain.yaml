# A matching network with Conv-4, for CUB, without AGAM.
_BASE_: cub_conv4_matchingnet.yaml
MODEL:
  AGAM: {ENABLED: False}
OUTPUT_DIR: output/cub_conv4_matchingnet_plain
