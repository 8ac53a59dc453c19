# The same small run on photographs, with the sources that any data can supply.
# It shows that the tools work; it is far too short to learn much.
_BASE_: scenes.yaml
INPUT:
  MIN_SIZE_TRAIN: [256]
  MAX_SIZE_TRAIN: 384
  MIN_SIZE_TEST: 256
  MAX_SIZE_TEST: 384
MODEL:
  RESNETS: {STAGE_STRIDES: [2, 2, 1, 1]}
SUPERVISION:
  SOURCES: [box]
SOLVER:
  MAX_ITER: 300
TEST:
  EVAL_PERIOD: 0
