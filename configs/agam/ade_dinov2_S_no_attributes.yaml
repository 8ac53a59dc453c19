# The control: AGAM's self-guided attention for support and queries alike, with no attributes.
_BASE_: ade_dinov2_S.yaml
MODEL:
  AGAM: {USE_ATTRIBUTES: False}
OUTPUT_DIR: output/ade_dinov2_S_no_attributes
