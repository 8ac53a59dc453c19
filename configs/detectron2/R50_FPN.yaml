# Pretrained track: our heads on Detectron2's ResNet-50 with FPN, from its model zoo's ImageNet weights.
_BASE_: ../Base-ADEFS.yaml
MODEL:
  WEIGHTS: detectron2://ImageNetPretrained/MSRA/R-50.pkl
  PIXEL_MEAN: [103.53, 116.28, 123.675]
  PIXEL_STD: [1.0, 1.0, 1.0]
  BACKBONE: {NAME: build_resnet_fpn_backbone, FREEZE_AT: 2}
  RESNETS: {DEPTH: 50, NORM: FrozenBN, OUT_FEATURES: [res2, res3, res4, res5]}
  FPN: {IN_FEATURES: [res2, res3, res4, res5]}
  ROI_HEADS: {IN_FEATURES: [p2, p3, p4, p5], CLASSIFIER: cosine}
INPUT:
  FORMAT: BGR
SUPERVISION:
  SOURCES: [box]
SOLVER:
  BASE_LR: 0.01
  MOMENTUM: 0.9
  MAX_GRADIENT_NORM: 10.0
OUTPUT_DIR: output/R50_FPN
