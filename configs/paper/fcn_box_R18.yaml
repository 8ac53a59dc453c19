# Table 3, +Seg+Bbox: each stage adds the next source.
_BASE_: baseline_R18.yaml
SUPERVISION:
  SOURCES: [fcn, box]
  CURRICULUM: True
OUTPUT_DIR: output/fcn_box_R18
