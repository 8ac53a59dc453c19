# Table 4, +Seg: one classifier for the base and novel classes together.
_BASE_: fcn_R18.yaml
FEWSHOT:
  CLASSIFIERS: [linear]
  ALL_CLASSES: True
OUTPUT_DIR: output/all_classes_fcn_R18
