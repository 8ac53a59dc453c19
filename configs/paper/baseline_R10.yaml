# Table 6, baseline on ResNet-10.
_BASE_: baseline_R18.yaml
MODEL:
  RESNETS: {DEPTH: 10}
OUTPUT_DIR: output/baseline_R10
