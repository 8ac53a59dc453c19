# Table 6, baseline on ResNet-34.
_BASE_: baseline_R18.yaml
MODEL:
  RESNETS: {DEPTH: 34}
OUTPUT_DIR: output/baseline_R34
