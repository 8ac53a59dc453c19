# Table 3, +Seg+Attr+Hie: each stage adds the next source.
_BASE_: baseline_R18.yaml
SUPERVISION:
  SOURCES: [fcn, attributes, hierarchy]
  CURRICULUM: True
OUTPUT_DIR: output/fcn_attributes_hierarchy_R18
