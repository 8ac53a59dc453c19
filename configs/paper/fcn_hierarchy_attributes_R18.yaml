# Table 3, +Seg+Hie+Attr: each stage adds the next source.
_BASE_: baseline_R18.yaml
SUPERVISION:
  SOURCES: [fcn, hierarchy, attributes]
  CURRICULUM: True
OUTPUT_DIR: output/fcn_hierarchy_attributes_R18
