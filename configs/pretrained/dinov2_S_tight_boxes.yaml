# The default of `adefs teach`. Its pooling has no weights, and expects the tight boxes of a user.
_BASE_: dinov2_S_boxes_only.yaml
MODEL:
  ROI_HEADS: {POOLING: box}
OUTPUT_DIR: output/dinov2_S_tight_boxes
