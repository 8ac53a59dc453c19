# Pretrained track: a frozen DINOv2-S sees each region in its own window, and the region is pooled
# under the mask that a small head, trained on the base classes, predicts.
_BASE_: ../Base-ADEFS.yaml
INPUT:
  VIEW: region
MODEL:
  BACKBONE: {NAME: TimmTrunk, FROZEN: True}
  TIMM: {NAME: vit_small_patch14_reg4_dinov2.lvd142m}
  ROI_HEADS: {POOLING: mask, CLASSIFIER: cosine}
SUPERVISION:
  SOURCES: [pooling_mask]
  POOLING_MASK: {WEIGHT: 0.2}  # the class loss shapes the mask too
DATASETS:
  MAX_PER_CLASS: 60
DATALOADER:
  NUM_WORKERS: 0
SOLVER:
  OPTIMIZER: adamw
  BASE_LR: 0.005
  WEIGHT_DECAY: 0.05
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_SHARE: 0.1
  IMS_PER_BATCH: 16
  MAX_ITER: 600
FEWSHOT:
  CLASSIFIERS: [ridge, linear, cosine, prototype]
OUTPUT_DIR: output/dinov2_S
