# Table 6, +Seg on ResNet-34.
_BASE_: fcn_R18.yaml
MODEL:
  RESNETS: {DEPTH: 34}
OUTPUT_DIR: output/fcn_R34
