"""Puts a checkpoint's weights into a model, but only if they fit."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.common.errors import UserError, some_of
from adefs_d2.config import config_from_settings, settings_of, with_settings
from adefs_d2.config.checks import is_am3
from adefs_d2.data.label_space import LabelSpace
from adefs_d2.engine.checkpoints import Checkpoint, read_weights
from adefs_d2.engine.provenance import Provenance, first_provenance
from adefs_d2.engine.trunk_weights import TORCHVISION_SETTINGS, ZOO_SETTINGS, TrunkWeights
from adefs_d2.modeling import RegionClassifier
from adefs_d2.modeling.earlier_settings import as_trained
from adefs_d2.modeling.trunks import is_own_trunk

TRUNK_KEYS = (
    "MODEL.BACKBONE.NAME",
    "MODEL.RESNETS.",
    "MODEL.TIMM.NAME",
    "MODEL.TIMM.STRIDE",
    "MODEL.FPN.",
)
HEAD_KEYS = (
    "INPUT.VIEW",
    "MODEL.ROI_HEADS.NAME",
    "MODEL.ROI_HEADS.IN_FEATURES",
    "MODEL.ROI_HEADS.POOLING",
    "MODEL.ROI_HEADS.CLASSIFIER",
    "MODEL.ROI_BOX_HEAD.",
    "MODEL.AGAM.ENABLED",
    "MODEL.AGAM.USE_ATTRIBUTES",
    "MODEL.AGAM.ATTENTION",
    "MODEL.AGAM.POOLS",
    "EPISODES.HEAD",
)


def differences(stored: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    """Keys that only one side has are a source's, or were added by a later release."""
    return [
        f"{key} was {stored[key]!r} and is now {current[key]!r}"
        for key in stored
        if key in current and stored[key] != current[key]
    ]


def load_weights(
    cfg: CfgNode, model: RegionClassifier, checkpoint: Checkpoint, *, trunk_only: bool = False
) -> None:
    """Everything must fit, except that either side may have sources that the other lacks."""
    keys = TRUNK_KEYS if trunk_only else TRUNK_KEYS + HEAD_KEYS
    stored = {key: value for key, value in checkpoint.settings.items() if key.startswith(keys)}
    if changed := differences(stored, settings_of(cfg)):
        raise UserError(
            f"{checkpoint.path} does not fit this config: {some_of(changed, separator='; ')}. "
            "Use the config.yaml of the run that made it."
        )
    if not trunk_only and checkpoint.labels.class_names != model.labels.class_names:
        raise UserError(
            f"{checkpoint.path} was trained on other base classes. To start from its trunk alone, "
            "set MODEL.LOAD_TRUNK_ONLY True."
        )
    unshared = set(checkpoint.sources) ^ set(model.all_sources)
    skipped = tuple(f"{place}sources.{name}." for name in unshared for place in ("", "roi_heads."))
    load_exactly(
        model, checkpoint.weights, checkpoint.path, "backbone." if trunk_only else "", skipped
    )


def load_exactly(
    module: nn.Module,
    weights: Mapping[str, Tensor],
    path: Path,
    only: str = "",
    skipped: tuple[str, ...] = (),
    *,
    assign: bool = False,
) -> None:
    """Load the weights whose names start with `only` and none of `skipped`, if all of them fit.

    With `assign`, the module takes those very tensors, in their own precision.
    """
    given, wanted = (
        {
            name: t
            for name, t in state.items()
            if name.startswith(only) and not name.startswith(skipped)
        }
        for state in (weights, module.state_dict())
    )
    faults = [f"{name} is missing" for name in wanted if name not in given]
    faults += [f"{name} is unexpected" for name in given if name not in wanted]
    faults += [
        f"{name} has shape {list(given[name].shape)}, not {list(tensor.shape)}"
        for name, tensor in wanted.items()
        if name in given and given[name].shape != tensor.shape
    ]
    if faults:
        raise UserError(f"{path} does not fit the model: {some_of(faults, 4, '; ')}.")
    module.load_state_dict(given, strict=False, assign=assign)


def suited_to_weights(cfg: CfgNode, weights: Checkpoint | TrunkWeights | None) -> CfgNode:
    """Give a Detectron2 backbone its weights' colour order, mean and strides, if not set."""
    if weights is None or is_own_trunk(cfg.MODEL.BACKBONE.NAME):
        return cfg
    own, unset = (
        settings_of(cfg),
        settings_of(
            config_from_settings(
                {"MODEL.BACKBONE.NAME": cfg.MODEL.BACKBONE.NAME, "MODEL.DEVICE": "cpu"}
            )
        ),
    )
    keys = (TORCHVISION_SETTINGS | ZOO_SETTINGS).keys() & weights.settings.keys()
    return with_settings(
        cfg, {key: weights.settings[key] for key in keys if own[key] == unset[key]}
    )


def load_model(
    cfg: CfgNode, weights: Checkpoint | TrunkWeights | None = None
) -> tuple[CfgNode, RegionClassifier, Provenance]:
    """The model to evaluate and its config: MODEL.WEIGHTS, with those sources that it has.

    A caller that has already read that file passes it as `weights`.
    """
    torch.manual_seed(cfg.SEED)
    weights = weights or (read_weights(cfg.MODEL.WEIGHTS) if cfg.MODEL.WEIGHTS else None)
    cfg = suited_to_weights(cfg, weights)
    if not isinstance(weights, Checkpoint):
        cfg = with_settings(cfg, {"SUPERVISION.SOURCES": ()})
        return cfg, *_model_without_training(cfg, weights)
    trained = [name for name in cfg.SUPERVISION.SOURCES if name in weights.sources]
    cfg = as_trained(with_settings(cfg, {"SUPERVISION.SOURCES": trained}), weights.settings)
    model = RegionClassifier(cfg, weights.labels)
    load_weights(cfg, model, weights)
    provenance = weights.provenance
    if not weights.settings:  # where it started is not recorded, so assume what is usual
        is_stock = not is_own_trunk(cfg.MODEL.BACKBONE.NAME)
        provenance.pretrained = is_stock or first_provenance(cfg).pretrained
    return cfg, model, provenance


def _model_without_training(
    cfg: CfgNode, weights: TrunkWeights | None
) -> tuple[RegionClassifier, Provenance]:
    provenance = Provenance(pretrained=True) if weights else first_provenance(cfg)
    refusal = UserError(
        f"{'MODEL.WEIGHTS holds a trunk only' if weights else 'MODEL.WEIGHTS is not set'}, so the "
        "model would be untrained. Set it to a run's model_final.pth, or ask for random weights "
        "with FEWSHOT.ALLOW_UNTRAINED True."
    )
    may_be_random = cfg.FEWSHOT.ALLOW_UNTRAINED
    if not may_be_random and not (provenance.pretrained and _has_no_learned_head(cfg)):
        raise refusal
    model = RegionClassifier(cfg, None if cfg.MODEL.AGAM.ENABLED or is_am3(cfg) else LabelSpace())
    if weights and not weights.load_into(model.backbone) and not may_be_random:
        raise refusal
    return model, provenance


def check_evaluable(
    model: RegionClassifier, provenance: Provenance, benchmark: Benchmark, weights: str
) -> None:
    """The novel classes must be new to the model, and any attributes that it reads its own."""
    provenance.check_unseen(benchmark, weights)
    if (
        model.roi_heads.uses_attributes
        and model.labels.attribute_names != benchmark.attribute_names
    ):
        raise UserError(f"{weights} has other attributes than {benchmark.folder}.")


def _has_no_learned_head(cfg: CfgNode) -> bool:
    learned = cfg.MODEL.AGAM.ENABLED or is_am3(cfg) or cfg.EPISODES.HEAD == "relation"
    return not learned and cfg.MODEL.ROI_HEADS.POOLING != "mask"
