# From scratch with the supervised heads at once, at stride 16 and without enlarging small images.
_BASE_: ../paper/baseline_R18.yaml
INPUT:
  MIN_SIZE_TRAIN: [512]
  MAX_SIZE_TRAIN: 960
  MIN_SIZE_TEST: 512
  MAX_SIZE_TEST: 960
  ENLARGE: False
MODEL:
  RESNETS:
    STAGE_STRIDES: [1, 2, 2, 1]
SUPERVISION:
  SOURCES: [fcn, attributes, hierarchy, parts, scene, box, mask]
  MASK: {RESOLUTION: 7, CONVOLUTIONS: 2, WIDTH: 128}
SOLVER:
  MAX_GRADIENT_NORM: 10.0
OUTPUT_DIR: output/fast_R18
