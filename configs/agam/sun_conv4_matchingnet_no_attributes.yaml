# The control: AGAM's self-guided attention for support and queries alike, with no attributes.
_BASE_: sun_conv4_matchingnet.yaml
MODEL:
  AGAM: {USE_ATTRIBUTES: False}
OUTPUT_DIR: output/sun_conv4_matchingnet_no_attributes
