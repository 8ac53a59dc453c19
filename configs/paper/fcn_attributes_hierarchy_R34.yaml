# Table 6, +Seg+Attr+Hie on ResNet-34.
_BASE_: fcn_attributes_hierarchy_R18.yaml
MODEL:
  RESNETS: {DEPTH: 34}
OUTPUT_DIR: output/fcn_attributes_hierarchy_R34
