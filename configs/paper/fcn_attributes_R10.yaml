# Table 6, +Seg+Attr on ResNet-10.
_BASE_: fcn_attributes_R18.yaml
MODEL:
  RESNETS: {DEPTH: 10}
OUTPUT_DIR: output/fcn_attributes_R10
