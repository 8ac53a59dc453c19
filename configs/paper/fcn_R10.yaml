# Table 6, +Seg on ResNet-10.
_BASE_: fcn_R18.yaml
MODEL:
  RESNETS: {DEPTH: 10}
OUTPUT_DIR: output/fcn_R10
