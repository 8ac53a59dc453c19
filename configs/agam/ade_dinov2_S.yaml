# Pretrained track: AGAM on the 3x3 RoI features of a frozen DINOv2-S, whose cached maps it shares.
# The support examples of novel classes come with their attributes.
_BASE_: ../pretrained/dinov2_S.yaml
MODEL:
  ROI_HEADS: {NAME: EpisodicROIHeads, POOLING: grid}
  AGAM: {ENABLED: True}
SUPERVISION:
  SOURCES: []
EPISODES: {WAYS: 5, SHOTS: 1, QUERIES: 3, PER_BATCH: 2, VAL_COUNT: 600, TEST_COUNT: 10000}
SOLVER: {BASE_LR: 0.0003, MAX_ITER: 150}  # chosen with 8 base classes; more may want more steps
FEWSHOT:
  CLASSIFIERS: [prototype]
OUTPUT_DIR: output/ade_dinov2_S
