# Table 6, +Seg+Attr+Hie on ResNet-10.
_BASE_: fcn_attributes_hierarchy_R18.yaml
MODEL:
  RESNETS: {DEPTH: 10}
OUTPUT_DIR: output/fcn_attributes_hierarchy_R10
