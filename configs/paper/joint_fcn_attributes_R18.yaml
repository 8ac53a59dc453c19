# Table 1, +Segmentation+Attribute by multi-task learning (MTL): all losses from the first step.
_BASE_: baseline_R18.yaml
SUPERVISION:
  SOURCES: [fcn, attributes]
  CURRICULUM: False
OUTPUT_DIR: output/joint_fcn_attributes_R18
