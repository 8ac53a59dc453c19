"""The keys that this project adds. Its values for Detectron2's are in configs/Base-ADEFS.yaml."""

from detectron2.config import CfgNode as CN

from adefs_d2.modeling.supervision import SUPERVISION_REGISTRY


def add_adefs_config(cfg: CN) -> None:
    """Add our keys to a Detectron2 config, and change none of its own.

    Importing this function registers our models. Import any plugin before the call, since each
    supervision source brings keys of its own. The defaults are the ADE-FewShot paper's baseline.
    """
    cfg.DATASETS.ROOT = ""  # the benchmark folder
    cfg.DATASETS.IMAGE_ROOT = ""  # where the images are, if they have moved
    cfg.DATASETS.CLASS_SHARE = 1.0  # of the base classes that train
    cfg.DATASETS.IMAGE_SHARE = 1.0  # of the base images that train
    cfg.DATASETS.MAX_PER_CLASS = 0  # base-train and base-val regions of a class; 0 for all
    cfg.DATASETS.SHARE_SEED = 0  # for these three, and for each source's SHARE

    cfg.INPUT.VIEW = "image"  # the trunk sees each "image" once, or each "region" on its own
    cfg.INPUT.ENLARGE = True  # False leaves smaller images as they are
    cfg.INPUT.REDUCED_DECODING = True  # decode large JPEGs at 1/2, 1/4 or 1/8 where that suffices
    cfg.INPUT.COLOR_JITTER = 0.0
    cfg.INPUT.REGION = CN()
    cfg.INPUT.REGION.SIZE = 224  # pixels to which a region's window is resampled
    cfg.INPUT.REGION.SHAPE = "outer_square"  # or "inner_square", or the crop "box" itself
    cfg.INPUT.REGION.SCALE = 1.1  # of the window's sides
    cfg.INPUT.REGION.MIN_WINDOW = 80  # pixels of the image; gives tiny objects some context
    cfg.INPUT.REGION.RANDOM_CROP = False  # random resized crops in training, as AGAM has

    cfg.MODEL.PRECISION = "auto"  # fp32 on a CPU; bf16 on a GPU that has it, else fp16
    cfg.MODEL.COMPILE = False  # torch.compile the trunk for training
    cfg.MODEL.LOAD_TRUNK_ONLY = False  # start from WEIGHTS that were trained on other classes
    cfg.MODEL.BACKBONE.INIT = "default"  # or Kaiming's "fan_in" or "fan_out"; for our own trunks
    cfg.MODEL.BACKBONE.FROZEN = False
    cfg.MODEL.BACKBONE.CACHE = True  # keep a frozen trunk's features on disk
    cfg.MODEL.BACKBONE.CACHE_DIR = ""  # default: adefs/features in the user's cache folder
    cfg.MODEL.BACKBONE.CACHE_LIMIT_GB = 20.0  # past it, the entries used longest ago are deleted
    cfg.MODEL.RESNETS.STAGE_STRIDES = (2, 1, 1, 1)  # after the stem's 4, so 8 in all
    cfg.MODEL.TIMM = CN({"NAME": "", "PRETRAINED": True})
    cfg.MODEL.TIMM.STRIDE = 0  # a CNN's output stride, by dilation; 0 for its own
    cfg.MODEL.ENCODERS = ()  # further frozen ones, for few-shot: SigLIP's or timm's names
    cfg.MODEL.PROPOSAL_GENERATOR.PRESET = "default"  # or "accurate", for SegmentProposals
    cfg.MODEL.ROI_HEADS.POOLING = "grid"  # the paper's; region views also: centre, box, mask
    cfg.MODEL.ROI_HEADS.ALL_LOSSES_TRAIN_MASK = True  # False: only "pooling_mask" trains it
    cfg.MODEL.ROI_HEADS.CLASSIFIER = "linear"  # or "cosine"
    cfg.MODEL.ROI_HEADS.COSINE_SCALE = 10.0

    cfg.MODEL.AGAM = CN({"ENABLED": False})
    cfg.MODEL.AGAM.USE_ATTRIBUTES = True  # False is the control: attention without attributes
    cfg.MODEL.AGAM.ATTENTION = ("channel", "spatial")  # in this order
    cfg.MODEL.AGAM.POOLS = ("avg", "max")
    cfg.MODEL.AGAM.ALIGNMENT_LOSS = "soft_margin"  # or l1, mse, smooth_l1
    cfg.MODEL.AGAM.CHANNEL_WEIGHT = 1.0  # alpha in the slides
    cfg.MODEL.AGAM.SPATIAL_WEIGHT = 0.1  # beta
    cfg.MODEL.AM3 = CN({"WIDTH": 300, "DROPOUT": 0.7})  # of the hidden layers of AM3ROIHeads

    cfg.SUPERVISION = CN()
    cfg.SUPERVISION.SOURCES = ()  # beside classification; Table 2
    cfg.SUPERVISION.CURRICULUM = False  # True adds the sources one stage at a time; Table 1
    for name, source in SUPERVISION_REGISTRY.items():  # WEIGHT, SHARE (Figure 6) and its own
        cfg.SUPERVISION[name.upper()] = CN(source.defaults)

    cfg.EPISODES = CN({"HEAD": "prototypical", "WAYS": 5, "QUERIES": 15})
    cfg.EPISODES.SHOTS = 1  # in training; evaluation has FEWSHOT.SHOTS
    cfg.EPISODES.PER_BATCH = 4
    cfg.EPISODES.VAL_COUNT = 0  # episodes that the hook scores
    cfg.EPISODES.TEST_COUNT = 0  # episodes that `adefs fewshot` scores

    cfg.SOLVER.OPTIMIZER = "sgd"  # or adam, adamw
    cfg.SOLVER.EPOCHS = 6.0  # for each stage, unless SOLVER.MAX_ITER is set
    cfg.SOLVER.LATER_EPOCHS_SHARE = 1.0  # of EPOCHS, for each stage after a curriculum's first
    cfg.SOLVER.WARMUP_SHARE = 1 / 6  # of the steps, when not starting from a checkpoint
    cfg.SOLVER.TRUNK_LR_FACTOR = 1.0
    cfg.SOLVER.MAX_GRADIENT_NORM = 0.0  # 0 does not clip

    cfg.FEWSHOT = CN({"HOOK": True, "SHOTS": (1, 5), "TRIALS": 20, "SEED": 0})
    cfg.FEWSHOT.SPLITS = ("novel_val", "novel_test")
    cfg.FEWSHOT.CLASSIFIERS = ("linear", "cosine", "prototype", "ridge")  # or protonet, relation
    cfg.FEWSHOT.TUNE = True  # choose each classifier's penalty on novel-val, if there is one
    cfg.FEWSHOT.ALL_CLASSES = False  # add the long-tail protocol of Table 4
    cfg.FEWSHOT.BASE_PER_CLASS = 100  # base-train regions for that, protonet and relation
    cfg.FEWSHOT.LEARNING_STEPS = 1000  # for the same three
    cfg.FEWSHOT.ALLOW_UNTRAINED = False  # evaluate a trunk with random weights
