# Our values for Detectron2's own keys: the ADE-FewShot paper's baseline. Every shipped config
# inherits this file, and the adefs commands apply it before any other.
MODEL:
  META_ARCHITECTURE: RegionClassifier
  WEIGHTS: ""
  MASK_ON: True  # Detectron2's own loader then keeps the masks
  # For Detectron2's backbones, Conv4 and ResNet12. Ours store theirs with their weights.
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  BACKBONE:
    NAME: PaperResNet  # or TimmTrunk, Conv4, ResNet12, or any registered backbone
    FREEZE_AT: 0
  RESNETS:
    DEPTH: 18
    NORM: BN
    STEM_OUT_CHANNELS: 64
  PROPOSAL_GENERATOR:
    NAME: RPN  # Detectron2's default stands for none; SegmentProposals finds objects without boxes
  ROI_HEADS:
    NAME: DiverseROIHeads  # or EpisodicROIHeads
    IN_FEATURES: []  # all of the backbone's maps
    BATCH_SIZE_PER_IMAGE: 100  # regions, in training
  ROI_BOX_HEAD:
    POOLER_RESOLUTION: 3  # with episodes, 0 takes the whole map of the region's window
DATASETS:  # these two names stand for the benchmark folder DATASETS.ROOT
  TRAIN: [adefs_base_train]
  TEST: [adefs_base_val]
DATALOADER:
  NUM_WORKERS: 2
  ASPECT_RATIO_GROUPING: True
INPUT:
  FORMAT: RGB
  MASK_FORMAT: bitmask
  MIN_SIZE_TRAIN: [800]  # section 4 of the paper
  MAX_SIZE_TRAIN: 1500
  MIN_SIZE_TEST: 800
  MAX_SIZE_TEST: 1500
  RANDOM_FLIP: none
SOLVER:
  BASE_LR: 0.1
  MOMENTUM: 0.5
  WEIGHT_DECAY: 0.0001
  IMS_PER_BATCH: 8  # over all processes
  STEPS: [3750, 7500, 11250]  # for WarmupMultiStepLR
  GAMMA: 0.1
  CHECKPOINT_PERIOD: 500
TEST:
  DETECTIONS_PER_IMAGE: 50  # with a proposal generator
  EVAL_PERIOD: 0  # steps between validations; 0 validates at the end only
SEED: 0
OUTPUT_DIR: output/run
