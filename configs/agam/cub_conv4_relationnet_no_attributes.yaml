# The control: AGAM's self-guided attention for support and queries alike, with no attributes.
_BASE_: cub_conv4_relationnet.yaml
MODEL:
  AGAM: {USE_ATTRIBUTES: False}
OUTPUT_DIR: output/cub_conv4_relationnet_no_attributes
