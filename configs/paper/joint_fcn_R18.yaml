# Table 1, +Segmentation by multi-task learning (MTL): both losses from the first step.
_BASE_: baseline_R18.yaml
SUPERVISION:
  SOURCES: [fcn]
  CURRICULUM: False
OUTPUT_DIR: output/joint_fcn_R18
