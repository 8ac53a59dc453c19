# Table 2, +Segmentation FCN, which is +Seg in the other tables: label each pixel's object class.
_BASE_: baseline_R18.yaml
SUPERVISION:
  SOURCES: [fcn]
  CURRICULUM: True
OUTPUT_DIR: output/fcn_R18
