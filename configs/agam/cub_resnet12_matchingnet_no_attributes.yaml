# The control: AGAM's self-guided attention for support and queries alike, with no attributes.
_BASE_: cub_resnet12_matchingnet.yaml
MODEL:
  AGAM: {USE_ATTRIBUTES: False}
OUTPUT_DIR: output/cub_resnet12_matchingnet_no_attributes
