# Pretrained track: the paper's model on an ImageNet ResNet-18, whose trunk trains too.
_BASE_: ../fast/R18.yaml
MODEL:
  BACKBONE: {NAME: TimmTrunk}
  TIMM: {NAME: resnet18.a1_in1k, STRIDE: 16}
SUPERVISION:
  SOURCES: [fcn, box]
SOLVER:
  BASE_LR: 0.01
  MOMENTUM: 0.9
  TRUNK_LR_FACTOR: 0.1
OUTPUT_DIR: output/resnet18_finetuned
