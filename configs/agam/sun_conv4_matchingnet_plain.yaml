# A matching network with Conv-4, for SUN, without AGAM.
_BASE_: sun_conv4_matchingnet.yaml
MODEL:
  AGAM: {ENABLED: False}
OUTPUT_DIR: output/sun_conv4_matchingnet_plain
