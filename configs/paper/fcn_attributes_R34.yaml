# Table 6, +Seg+Attr on ResNet-34.
_BASE_: fcn_attributes_R18.yaml
MODEL:
  RESNETS: {DEPTH: 34}
OUTPUT_DIR: output/fcn_attributes_R34
