"""Every key that this project reads. The defaults are the ADE-FewShot paper's baseline."""

import torch
from detectron2.config import CfgNode as CN

from adefs_d2.modeling.supervision import SUPERVISION_REGISTRY


def add_adefs_config(cfg: CN) -> None:
    """Add our keys to Detectron2's config, and change the defaults of those we share."""
    _overlay(cfg, own_defaults())


def _overlay(cfg: CN, values: CN) -> None:
    for key, value in values.items():
        if isinstance(value, CN) and key in cfg:
            _overlay(cfg[key], value)
        else:
            cfg[key] = value


def own_defaults() -> CN:
    cfg = CN({"SEED": 0, "OUTPUT_DIR": "output/run"})

    cfg.DATASETS = CN()
    cfg.DATASETS.ROOT = ""  # the benchmark folder
    cfg.DATASETS.IMAGE_ROOT = ""  # where the images are, if they have moved
    cfg.DATASETS.CLASS_SHARE = 1.0  # of the base classes that train
    cfg.DATASETS.IMAGE_SHARE = 1.0  # of the base images that train
    cfg.DATASETS.MAX_PER_CLASS = 0  # base-train and base-val regions of a class; 0 for all
    cfg.DATASETS.SHARE_SEED = 0  # for these three, and for each source's SHARE

    cfg.DATALOADER = CN({"NUM_WORKERS": 2, "ASPECT_RATIO_GROUPING": True})

    cfg.INPUT = CN()
    cfg.INPUT.VIEW = "image"  # the trunk sees each "image" once, or each "region" on its own
    cfg.INPUT.MIN_SIZE_TRAIN = (800,)  # section 4 of the paper
    cfg.INPUT.MAX_SIZE_TRAIN = 1500
    cfg.INPUT.MIN_SIZE_TEST = 800
    cfg.INPUT.MAX_SIZE_TEST = 1500
    cfg.INPUT.ENLARGE = True  # False leaves smaller images as they are
    cfg.INPUT.REDUCED_DECODING = True  # decode large JPEGs at 1/2, 1/4 or 1/8 where that suffices
    cfg.INPUT.RANDOM_FLIP = "none"
    cfg.INPUT.COLOR_JITTER = 0.0
    cfg.INPUT.REGION = CN()
    cfg.INPUT.REGION.SIZE = 224  # pixels to which a region's window is resampled
    cfg.INPUT.REGION.SHAPE = "outer_square"  # or "inner_square", or the crop "box" itself
    cfg.INPUT.REGION.SCALE = 1.1  # of the window's sides
    cfg.INPUT.REGION.MIN_WINDOW = 80  # pixels of the image; gives tiny objects some context
    cfg.INPUT.REGION.RANDOM_CROP = False  # random resized crops in training, as AGAM has

    cfg.MODEL = CN({"META_ARCHITECTURE": "RegionClassifier", "WEIGHTS": ""})
    cfg.MODEL.DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
    cfg.MODEL.PRECISION = "auto"  # fp32 on a CPU; bf16 on a GPU that has it, else fp16
    cfg.MODEL.COMPILE = False  # torch.compile the trunk for training
    cfg.MODEL.LOAD_TRUNK_ONLY = False  # start from WEIGHTS that were trained on other classes
    cfg.MODEL.BACKBONE = CN({"NAME": "PaperResNet"})  # or TimmTrunk, Conv4, ResNet12
    cfg.MODEL.BACKBONE.FROZEN = False
    cfg.MODEL.BACKBONE.CACHE = True  # keep a frozen trunk's features on disk
    cfg.MODEL.BACKBONE.CACHE_DIR = ""  # default: adefs/features in the user's cache folder
    cfg.MODEL.RESNETS = CN({"DEPTH": 18, "NORM": "BN", "STEM_OUT_CHANNELS": 64})
    cfg.MODEL.RESNETS.STAGE_STRIDES = (2, 1, 1, 1)  # after the stem's 4, so 8 in all
    cfg.MODEL.TIMM = CN({"NAME": "", "PRETRAINED": True})
    cfg.MODEL.TIMM.STRIDE = 0  # a CNN's output stride, by dilation; 0 for its own
    cfg.MODEL.ROI_HEADS = CN({"NAME": "DiverseROIHeads"})  # or EpisodicROIHeads
    cfg.MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE = 100  # regions, in training
    cfg.MODEL.ROI_HEADS.POOLING = "grid"  # the paper's; with region views also "centre" or "mask"
    cfg.MODEL.ROI_HEADS.ALL_LOSSES_TRAIN_MASK = True  # False: only "pooling_mask" trains it
    cfg.MODEL.ROI_HEADS.CLASSIFIER = "linear"  # or "cosine"
    cfg.MODEL.ROI_HEADS.COSINE_SCALE = 10.0
    # The side of RoIAlign's grid. With episodes, 0 takes the whole map of the region's window.
    cfg.MODEL.ROI_BOX_HEAD = CN({"POOLER_RESOLUTION": 3})

    cfg.MODEL.AGAM = CN({"ENABLED": False})
    cfg.MODEL.AGAM.USE_ATTRIBUTES = True  # False is the control: attention without attributes
    cfg.MODEL.AGAM.ATTENTION = ("channel", "spatial")  # in this order
    cfg.MODEL.AGAM.POOLS = ("avg", "max")
    cfg.MODEL.AGAM.ALIGNMENT_LOSS = "soft_margin"  # or l1, mse, smooth_l1
    cfg.MODEL.AGAM.CHANNEL_WEIGHT = 1.0  # alpha in the slides
    cfg.MODEL.AGAM.SPATIAL_WEIGHT = 0.1  # beta

    cfg.SUPERVISION = CN()
    cfg.SUPERVISION.SOURCES = ()  # beside classification; Table 2
    cfg.SUPERVISION.CURRICULUM = False  # True adds the sources one stage at a time; Table 1
    for name, source in SUPERVISION_REGISTRY:  # WEIGHT, SHARE (Figure 6) and the source's own
        cfg.SUPERVISION[name.upper()] = CN(source.defaults)

    cfg.EPISODES = CN({"HEAD": "prototypical", "WAYS": 5, "QUERIES": 15})
    cfg.EPISODES.SHOTS = 1  # in training; evaluation has FEWSHOT.SHOTS
    cfg.EPISODES.PER_BATCH = 4
    cfg.EPISODES.VAL_COUNT = 0  # episodes that the hook scores
    cfg.EPISODES.TEST_COUNT = 0  # episodes that `adefs fewshot` scores

    cfg.SOLVER = CN({"OPTIMIZER": "sgd", "BASE_LR": 0.1, "MOMENTUM": 0.5, "WEIGHT_DECAY": 1e-4})
    cfg.SOLVER.IMS_PER_BATCH = 8  # over all processes
    cfg.SOLVER.EPOCHS = 6.0  # for each stage
    cfg.SOLVER.MAX_ITER = 0  # steps for each stage, in place of EPOCHS
    cfg.SOLVER.WARMUP_SHARE = 1 / 6  # of the steps, when not starting from MODEL.WEIGHTS
    cfg.SOLVER.WARMUP_ITERS = -1  # steps, in place of WARMUP_SHARE
    cfg.SOLVER.LR_SCHEDULER_NAME = "QuarterCosine"  # or WarmupCosineLR, WarmupMultiStepLR
    cfg.SOLVER.STEPS = (3750, 7500, 11250)  # for WarmupMultiStepLR
    cfg.SOLVER.GAMMA = 0.1
    cfg.SOLVER.TRUNK_LR_FACTOR = 1.0
    cfg.SOLVER.MAX_GRADIENT_NORM = 0.0  # 0 does not clip
    cfg.SOLVER.CHECKPOINT_PERIOD = 500

    cfg.TEST = CN({"EVAL_PERIOD": 0})  # steps between validations; 0 validates at the end only

    cfg.FEWSHOT = CN({"HOOK": True, "SHOTS": (1, 5), "TRIALS": 20, "SEED": 0})
    cfg.FEWSHOT.SPLITS = ("novel_val", "novel_test")
    cfg.FEWSHOT.CLASSIFIERS = ("linear", "cosine", "prototype", "ridge")  # or protonet, relation
    cfg.FEWSHOT.TUNE = True  # choose each classifier's penalty on novel-val, if there is one
    cfg.FEWSHOT.ALL_CLASSES = False  # add the long-tail protocol of Table 4
    cfg.FEWSHOT.BASE_PER_CLASS = 100  # base-train regions for that, protonet and relation
    cfg.FEWSHOT.LEARNING_STEPS = 1000  # for the same three
    cfg.FEWSHOT.ALLOW_UNTRAINED = False  # evaluate a trunk with random weights
    return cfg
