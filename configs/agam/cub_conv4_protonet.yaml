# AGAM on a prototypical network with Conv-4, for CUB: 5-way 1-shot episodes of 84-pixel images.
_BASE_: ../Base-ADEFS.yaml
INPUT:
  VIEW: region
  RANDOM_FLIP: horizontal
  COLOR_JITTER: 0.4
  # Testing squashes the whole image to 92x92 and takes the central 84x84.
  REGION: {SIZE: 84, SHAPE: box, SCALE: 0.913, MIN_WINDOW: 1, RANDOM_CROP: True}
MODEL:
  BACKBONE: {NAME: Conv4}
  ROI_HEADS: {NAME: EpisodicROIHeads}
  ROI_BOX_HEAD: {POOLER_RESOLUTION: 0}
  AGAM: {ENABLED: True}
EPISODES: {HEAD: prototypical, WAYS: 5, SHOTS: 1, QUERIES: 15, PER_BATCH: 4, VAL_COUNT: 600, TEST_COUNT: 10000}
SOLVER:
  OPTIMIZER: adam
  BASE_LR: 0.001
  WEIGHT_DECAY: 0.0005
  WARMUP_SHARE: 0.0
  LR_SCHEDULER_NAME: WarmupMultiStepLR
  STEPS: [3750, 7500, 11250]  # every 15,000 episodes
  MAX_ITER: 12500  # 50,000 episodes; at 5 shots the authors train 40,000, which is 10000
TEST:
  EVAL_PERIOD: 250  # every 1,000 episodes
FEWSHOT:
  SPLITS: [novel_test]
  SHOTS: [1]
  CLASSIFIERS: []
OUTPUT_DIR: output/cub_conv4_protonet
