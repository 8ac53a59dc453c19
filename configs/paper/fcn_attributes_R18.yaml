# Tables 1 and 3, +Seg+Attr: each stage adds the next source.
_BASE_: baseline_R18.yaml
SUPERVISION:
  SOURCES: [fcn, attributes]
  CURRICULUM: True
OUTPUT_DIR: output/fcn_attributes_R18
