# A narrow ResNet-10 for the generated scenes: one to three minutes on two cores.
_BASE_: ../Base-ADEFS.yaml
INPUT:
  MIN_SIZE_TRAIN: [128]
  MIN_SIZE_TEST: 128
MODEL:
  BACKBONE: {INIT: fan_in}
  RESNETS: {DEPTH: 10, STEM_OUT_CHANNELS: 32, STAGE_STRIDES: [1, 2, 1, 1]}
SUPERVISION:
  SOURCES: [fcn, attributes, hierarchy, parts, scene, box, mask]
  SCENE: {WEIGHT: 1.0}
  MASK: {WEIGHT: 4.0, RESOLUTION: 7, CONVOLUTIONS: 1, WIDTH: 32}
SOLVER:
  MAX_ITER: 500
  BASE_LR: 0.03
  MOMENTUM: 0.9
  MAX_GRADIENT_NORM: 5.0
DATALOADER:
  NUM_WORKERS: 0
TEST:
  EVAL_PERIOD: 260
FEWSHOT:
  TRIALS: 10
  CLASSIFIERS: [linear]
OUTPUT_DIR: output/demo
