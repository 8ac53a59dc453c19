"""Refuses settings that cannot work, before anything slow starts."""

import math
from collections.abc import Collection, Iterable

import torch
from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY, ROI_HEADS_REGISTRY

from adefs_d2.common.errors import UserError, some_of
from adefs_d2.config.files import flatten
from adefs_d2.fewshot.classifiers import CLASSIFIERS
from adefs_d2.modeling.agam import ALIGNMENT_LOSSES, ATTENTIONS
from adefs_d2.modeling.am3 import AM3ROIHeads
from adefs_d2.modeling.encoders.siglip import SIGLIP_2, is_siglip
from adefs_d2.modeling.episodic_heads import EpisodicROIHeads
from adefs_d2.modeling.meta_arch import PRECISIONS
from adefs_d2.modeling.metric_heads import METRIC_HEADS
from adefs_d2.modeling.pooling import POOLINGS
from adefs_d2.modeling.roi_heads import GivenRegionHeads
from adefs_d2.modeling.supervision import SUPERVISION_REGISTRY
from adefs_d2.modeling.trunks import is_own_trunk
from adefs_d2.modeling.trunks.paper_resnet import BLOCKS_PER_STAGE

# Any other number must only not be negative.
RANGES = {
    "SOLVER.WARMUP_ITERS": (-1, math.inf),
    "SOLVER.IMS_PER_BATCH": (1, math.inf),
    "INPUT.MIN_SIZE_TRAIN": (16, 8192),
    "INPUT.MAX_SIZE_TRAIN": (16, 8192),
    "INPUT.MIN_SIZE_TEST": (16, 8192),
    "INPUT.MAX_SIZE_TEST": (16, 8192),
    "INPUT.COLOR_JITTER": (0, 1),
    "INPUT.REGION.SIZE": (16, 2048),
    "INPUT.REGION.SCALE": (0.1, 10),
    "INPUT.REGION.MIN_WINDOW": (1, math.inf),
    "MODEL.RESNETS.STAGE_STRIDES": (1, 2),
    "MODEL.RESNETS.STEM_OUT_CHANNELS": (4, 512),
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": (1, math.inf),
    "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": (0, 64),
    "MODEL.AM3.WIDTH": (1, 8192),
    "MODEL.AM3.DROPOUT": (0, 1),
    "SOLVER.LATER_EPOCHS_SHARE": (0.01, 1),
    "SUPERVISION.SCENE.GRID": (1, 16),
    "EPISODES.WAYS": (2, math.inf),
    "EPISODES.SHOTS": (1, math.inf),
    "EPISODES.QUERIES": (1, math.inf),
    "EPISODES.PER_BATCH": (1, math.inf),
    "FEWSHOT.SHOTS": (1, math.inf),
    "FEWSHOT.TRIALS": (1, 10_000),
    "FEWSHOT.LEARNING_STEPS": (1, math.inf),
}
NEVER_EMPTY = (
    "OUTPUT_DIR",
    "DATASETS.TRAIN",
    "INPUT.MIN_SIZE_TRAIN",
    "FEWSHOT.SHOTS",
    "MODEL.AGAM.POOLS",
)


def _choices(backbone: str) -> dict[str, Collection[object]]:
    is_own = is_own_trunk(backbone)
    return {
        "INPUT.FORMAT": ("RGB", "BGR"),
        "INPUT.VIEW": ("image", "region"),
        "INPUT.RANDOM_FLIP": ("none", "horizontal"),
        "INPUT.REGION.SHAPE": ("outer_square", "inner_square", "box"),
        "MODEL.META_ARCHITECTURE": ("RegionClassifier",),
        "MODEL.PRECISION": ("auto", *PRECISIONS),
        "MODEL.BACKBONE.NAME": [name for name, _ in BACKBONE_REGISTRY],
        "MODEL.BACKBONE.INIT": ("default", "fan_in", "fan_out"),
        "MODEL.RESNETS.DEPTH": BLOCKS_PER_STAGE if is_own else (18, 34, 50, 101, 152),
        "MODEL.RESNETS.NORM": ("BN", "SyncBN", "GN", *(() if is_own else ("FrozenBN",))),
        "MODEL.ROI_HEADS.NAME": [
            name for name, heads in ROI_HEADS_REGISTRY if issubclass(heads, GivenRegionHeads)
        ],
        "MODEL.ROI_HEADS.POOLING": POOLINGS,
        "MODEL.ROI_HEADS.CLASSIFIER": ("linear", "cosine"),
        "MODEL.AGAM.ATTENTION": ATTENTIONS,
        "MODEL.AGAM.POOLS": ("avg", "max"),
        "MODEL.AGAM.ALIGNMENT_LOSS": ALIGNMENT_LOSSES,
        "SUPERVISION.SOURCES": sorted(SUPERVISION_REGISTRY),
        "EPISODES.HEAD": METRIC_HEADS,
        "SOLVER.OPTIMIZER": ("sgd", "adam", "adamw"),
        "SOLVER.LR_SCHEDULER_NAME": ("QuarterCosine", "WarmupCosineLR", "WarmupMultiStepLR"),
        "FEWSHOT.SPLITS": ("novel_val", "novel_test"),
        "FEWSHOT.CLASSIFIERS": CLASSIFIERS,
    }


def check_config(cfg: CfgNode, keys: Iterable[str]) -> None:
    """Raise `UserError` at the first of these keys whose value cannot work."""
    values, choices = flatten(cfg), _choices(cfg.MODEL.BACKBONE.NAME)
    for key in keys:
        items = values[key] if isinstance(values[key], tuple | list) else (values[key],)
        low, high = RANGES.get(key, (0, 1 if key.endswith("SHARE") else math.inf))
        if key in NEVER_EMPTY and not values[key]:
            raise UserError(f"{key} must not be empty.")
        if key in choices and len(set(items)) < len(items):
            raise UserError(f"{key} names something twice: {items}.")
        for item in items:
            if key in choices and item not in choices[key]:
                known = ", ".join(map(str, choices[key]))
                raise UserError(f"{key} cannot be {item!r}. Choose from: {known}.")
            if isinstance(item, int | float) and not low <= item <= high:
                limits = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                raise UserError(f"{key} must be {limits}, not {item}.")
    _check_combinations(cfg)


def _check_combinations(cfg: CfgNode) -> None:
    model, episodic = cfg.MODEL, is_episodic(cfg)
    device, _, index = model.DEVICE.partition(":")
    has_device = model.DEVICE == "cpu" or (
        device == "cuda" and (index or "0") in map(str, range(torch.cuda.device_count()))
    )
    with_names = [name for name in cfg.FEWSHOT.CLASSIFIERS if CLASSIFIERS[name].uses_names]
    rules = {
        f"MODEL.DEVICE is {model.DEVICE!r}, which this machine lacks. Use cpu.": has_device,
        "MODEL.RESNETS.STAGE_STRIDES needs four strides.": len(model.RESNETS.STAGE_STRIDES) == 4,
        "MODEL.PIXEL_MEAN and PIXEL_STD need three values, and no deviation of 0.": (
            len(model.PIXEL_MEAN) == len(model.PIXEL_STD) == 3 and all(model.PIXEL_STD)
        ),
        "MODEL.AGAM needs MODEL.ROI_HEADS.NAME EpisodicROIHeads.": episodic
        or not model.AGAM.ENABLED,
        "MODEL.ROI_HEADS.POOLING other than grid needs INPUT.VIEW region and DiverseROIHeads.": (
            model.ROI_HEADS.POOLING == "grid" or (cfg.INPUT.VIEW == "region" and not episodic)
        ),
        "MODEL.ENCODERS needs INPUT.VIEW region.": not model.ENCODERS or cfg.INPUT.VIEW == "region",
        "MODEL.ENCODERS names one twice.": len(set(model.ENCODERS)) == len(model.ENCODERS),
        f"The classifier {some_of(with_names)} needs a SigLIP model in MODEL.ENCODERS, such as "
        f"{SIGLIP_2}.": not with_names or any(map(is_siglip, model.ENCODERS)),
        "EpisodicROIHeads needs INPUT.VIEW region.": not episodic or cfg.INPUT.VIEW == "region",
        "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION can be 0 only with EpisodicROIHeads.": episodic
        or model.ROI_BOX_HEAD.POOLER_RESOLUTION,
        "SOLVER.EPOCHS or SOLVER.MAX_ITER must be above 0.": cfg.SOLVER.EPOCHS
        or cfg.SOLVER.MAX_ITER,
    }
    for message, holds in rules.items():
        if not holds:
            raise UserError(message)


def is_episodic(cfg: CfgNode) -> bool:
    """Whether the config trains on episodes rather than on a classifier of the base classes."""
    return issubclass(ROI_HEADS_REGISTRY.get(cfg.MODEL.ROI_HEADS.NAME), EpisodicROIHeads)


def is_am3(cfg: CfgNode) -> bool:
    """Whether the config's episodes mix each prototype with its class's attributes."""
    return issubclass(ROI_HEADS_REGISTRY.get(cfg.MODEL.ROI_HEADS.NAME), AM3ROIHeads)
