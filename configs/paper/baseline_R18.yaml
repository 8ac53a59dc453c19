# Tables 1 to 3, first row: classification alone. The rest of the paper's settings are the defaults.
_BASE_: ../Base-ADEFS.yaml
MODEL:
  BACKBONE:
    INIT: fan_in
  RESNETS:
    DEPTH: 18
SOLVER:
  LATER_EPOCHS_SHARE: 0.6666666666666666  # the authors' later stages have 4 epochs, not 6
TEST:
  EVAL_PERIOD: 2500
OUTPUT_DIR: output/baseline_R18
