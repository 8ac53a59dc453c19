# Table 4, baseline: one classifier for the base and novel classes together.
_BASE_: baseline_R18.yaml
FEWSHOT:
  CLASSIFIERS: [linear]
  ALL_CLASSES: True
OUTPUT_DIR: output/all_classes_baseline_R18
