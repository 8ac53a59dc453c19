# A small schedule for the generated scenes, to lay over every row: `adefs reproduce --overlay`.
# The trunks keep their depth, at a quarter of the width.
_BASE_: ../Base-ADEFS.yaml
INPUT:
  MIN_SIZE_TRAIN: [96]
  MIN_SIZE_TEST: 96
MODEL:
  RESNETS: {STEM_OUT_CHANNELS: 16, STAGE_STRIDES: [1, 2, 1, 1]}
SUPERVISION:
  MASK: {RESOLUTION: 7, CONVOLUTIONS: 1, WIDTH: 32}
  HIERARCHY_EMBEDDING: {WIDTH: 128}
SOLVER:
  MAX_ITER: 150
  BASE_LR: 0.03
  MOMENTUM: 0.9
  MAX_GRADIENT_NORM: 5.0
DATALOADER:
  NUM_WORKERS: 0
TEST:
  EVAL_PERIOD: 0
FEWSHOT:
  HOOK: False
  SPLITS: [novel_test]
  CLASSIFIERS: [linear]  # a row adds the one that its table reads
  TRIALS: 10
  LEARNING_STEPS: 200
