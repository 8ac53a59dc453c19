# Table 6, +Attr on ResNet-34.
_BASE_: attributes_R18.yaml
MODEL:
  RESNETS: {DEPTH: 34}
OUTPUT_DIR: output/attributes_R34
