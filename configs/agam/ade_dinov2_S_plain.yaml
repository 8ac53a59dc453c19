# A prototypical network on the same RoI features. It has nothing to train: run `adefs fewshot` on
# it without MODEL.WEIGHTS.
_BASE_: ade_dinov2_S.yaml
MODEL:
  AGAM: {ENABLED: False}
OUTPUT_DIR: output/ade_dinov2_S_plain
