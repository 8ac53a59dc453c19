# Table 6, +Attr on ResNet-10.
_BASE_: attributes_R18.yaml
MODEL:
  RESNETS: {DEPTH: 10}
OUTPUT_DIR: output/attributes_R10
