# Table 3, +Seg+Hie: each stage adds the next source.
_BASE_: baseline_R18.yaml
SUPERVISION:
  SOURCES: [fcn, hierarchy]
  CURRICULUM: True
OUTPUT_DIR: output/fcn_hierarchy_R18
