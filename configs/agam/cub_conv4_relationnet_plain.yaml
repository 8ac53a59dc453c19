# A relation network with Conv-4, for CUB, without AGAM.
_BASE_: cub_conv4_relationnet.yaml
MODEL:
  AGAM: {ENABLED: False}
OUTPUT_DIR: output/cub_conv4_relationnet_plain
