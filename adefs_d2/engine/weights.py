"""Puts a checkpoint's weights into a model, but only if they fit."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.common.errors import UserError, some_of
from adefs_d2.config import config_from_settings, settings_of
from adefs_d2.data.label_space import LabelSpace
from adefs_d2.engine.checkpoints import Checkpoint, read_checkpoint
from adefs_d2.engine.provenance import Provenance, first_provenance
from adefs_d2.modeling import RegionClassifier

TRUNK_KEYS = ("MODEL.BACKBONE.NAME", "MODEL.RESNETS.", "MODEL.TIMM.NAME", "MODEL.TIMM.STRIDE")
HEAD_KEYS = (
    "INPUT.VIEW",
    "MODEL.ROI_HEADS.NAME",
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
    model: RegionClassifier, checkpoint: Checkpoint, *, trunk_only: bool = False
) -> None:
    """Everything must fit, except that either side may have sources that the other lacks."""
    keys = TRUNK_KEYS if trunk_only else TRUNK_KEYS + HEAD_KEYS
    stored = {key: value for key, value in checkpoint.settings.items() if key.startswith(keys)}
    if changed := differences(stored, settings_of(model.cfg)):
        raise UserError(
            f"{checkpoint.path} does not fit this config: {some_of(changed, separator='; ')}. "
            "Use the config.yaml of the run that made it."
        )
    if not trunk_only and checkpoint.labels.class_names != model.labels.class_names:
        raise UserError(
            f"{checkpoint.path} was trained on other base classes. To start from its trunk alone, "
            "set MODEL.LOAD_TRUNK_ONLY True."
        )
    unshared = set(checkpoint.settings["SUPERVISION.SOURCES"]) ^ set(model.all_sources)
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
) -> None:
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
    module.load_state_dict(given, strict=False)


def load_model(
    cfg: CfgNode, checkpoint: Checkpoint | None = None
) -> tuple[RegionClassifier, Provenance]:
    """The model to evaluate: `MODEL.WEIGHTS`, with those of the config's sources that it has.

    A caller that has already read that file passes it as `checkpoint`.
    """
    torch.manual_seed(cfg.SEED)
    if not cfg.MODEL.WEIGHTS:
        provenance = first_provenance(cfg)
        if not cfg.FEWSHOT.ALLOW_UNTRAINED and not (
            provenance.pretrained and _has_no_learned_head(cfg)
        ):
            raise UserError(
                "MODEL.WEIGHTS is not set, so the model would be untrained. Set it to a run's "
                "model_final.pth, or ask for random weights with FEWSHOT.ALLOW_UNTRAINED True."
            )
        bare = config_from_settings(settings_of(cfg) | {"SUPERVISION.SOURCES": ()})
        return RegionClassifier(bare, None if cfg.MODEL.AGAM.ENABLED else LabelSpace()), provenance
    checkpoint = checkpoint or read_checkpoint(cfg.MODEL.WEIGHTS)
    trained = [
        s for s in cfg.SUPERVISION.SOURCES if s in checkpoint.settings["SUPERVISION.SOURCES"]
    ]
    cfg = config_from_settings(settings_of(cfg) | {"SUPERVISION.SOURCES": trained})
    model = RegionClassifier(cfg, checkpoint.labels)
    load_weights(model, checkpoint)
    return model, checkpoint.provenance


def check_evaluable(model: RegionClassifier, provenance: Provenance, benchmark: Benchmark) -> None:
    """The novel classes must be new to the model, and any attributes that it reads its own."""
    weights, reads_attributes = model.cfg.MODEL.WEIGHTS, model.roi_heads.target_makers()
    provenance.check_unseen(benchmark, weights)
    if reads_attributes and model.labels.attribute_names != benchmark.attribute_names:
        raise UserError(f"{weights} has other attributes than {benchmark.folder}.")


def _has_no_learned_head(cfg: CfgNode) -> bool:
    learned = cfg.MODEL.AGAM.ENABLED or cfg.EPISODES.HEAD == "relation"
    return not learned and cfg.MODEL.ROI_HEADS.POOLING != "mask"
