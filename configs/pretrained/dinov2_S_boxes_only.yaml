# Pretrained track, for data without masks. Its pooling has no weights, so training is optional.
_BASE_: dinov2_S.yaml
MODEL:
  ROI_HEADS: {POOLING: centre}
SUPERVISION:
  SOURCES: []
OUTPUT_DIR: output/dinov2_S_boxes_only
