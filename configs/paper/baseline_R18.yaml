# Tables 1 to 3, first row: classification alone. The paper's model, input and solver are the defaults.
_BASE_: ../Base-ADEFS.yaml
MODEL:
  RESNETS:
    DEPTH: 18
TEST:
  EVAL_PERIOD: 2500
OUTPUT_DIR: output/baseline_R18
