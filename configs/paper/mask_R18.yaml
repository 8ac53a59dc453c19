# Table 2, +Segmentation Region: a binary mask inside the crop box.
_BASE_: baseline_R18.yaml
SUPERVISION:
  SOURCES: [mask]
  CURRICULUM: True
OUTPUT_DIR: output/mask_R18
