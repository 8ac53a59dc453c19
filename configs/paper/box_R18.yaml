# Table 2, +Bounding Box: regress the tight box from the crop box.
_BASE_: baseline_R18.yaml
SUPERVISION:
  SOURCES: [box]
  CURRICULUM: True
OUTPUT_DIR: output/box_R18
