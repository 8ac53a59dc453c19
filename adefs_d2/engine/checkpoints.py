"""Checkpoints: written atomically, read without running code, and loaded only if they fit.

The weights are under "model", so Detectron2's own checkpointer reads these files too. It is not
used here, because it writes in place, unpickles, and only warns about weights that do not fit.
"""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.common.errors import UserError, check_format_version, some_of
from adefs_d2.common.files import write_bytes
from adefs_d2.config import config_from_settings, settings_of
from adefs_d2.data.label_space import LabelSpace
from adefs_d2.modeling import RegionClassifier

FORMAT_VERSION = 1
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
LOCAL_KEYS = ("MODEL.DEVICE", "MODEL.BACKBONE.CACHE_DIR", "OUTPUT_DIR", "DATASETS.IMAGE_ROOT")


class Provenance(msgspec.Struct):
    """Carried from checkpoint to checkpoint."""

    pretrained: bool = False
    trained_classes: list[tuple[str, int, str]] = []  # dataset, id, name

    def including(self, labels: LabelSpace) -> "Provenance":
        own = [
            (labels.dataset, *pair)
            for pair in zip(labels.class_ids, labels.class_names, strict=True)
        ]
        return Provenance(self.pretrained, sorted({*self.trained_classes, *own}))

    def check_unseen(self, benchmark: Benchmark, weights: object) -> None:
        """ADE's names repeat, so its classes compare by id; other datasets' by name."""
        is_ade = benchmark.info.dataset == "ade"
        ids = {key for dataset, key, _ in self.trained_classes if is_ade and dataset == "ade"}
        names = {
            name.split(",")[0].casefold()
            for dataset, _, name in self.trained_classes
            if not (is_ade and dataset == "ade")
        }
        seen = [
            item.name
            for item in benchmark.categories
            if item.split != "base"
            and (item.id in ids or item.name.split(",")[0].casefold() in names)
        ]
        if seen:
            raise UserError(
                f"{weights} was trained on classes that are novel in {benchmark.folder}: "
                f"{some_of(seen, separator='; ')}. Use the benchmark that it was trained on, or "
                "one whose novel classes it never saw."
            )


def first_provenance(cfg: CfgNode) -> Provenance:
    return Provenance(cfg.MODEL.BACKBONE.NAME == "TimmTrunk" and cfg.MODEL.TIMM.PRETRAINED)


@dataclass
class Checkpoint:
    path: Path
    weights: dict[str, Tensor]
    settings: dict[str, Any]
    labels: LabelSpace
    provenance: Provenance
    content: dict[str, Any]  # all of the file, with what the trainer or the fine-tuning added

    def config(self, overrides: Mapping[str, Any] | None = None) -> CfgNode:
        """Its own config, on this machine, without supervision sources or few-shot settings."""
        settings = {
            key: value
            for key, value in self.settings.items()
            if key not in LOCAL_KEYS and not key.startswith(("SUPERVISION.", "FEWSHOT."))
        }
        settings |= {"MODEL.WEIGHTS": str(self.path), **(overrides or {})}
        return config_from_settings(settings, origin=str(self.path))


def save_checkpoint(
    path: Path, model: RegionClassifier, provenance: Provenance, **extra: Any
) -> None:
    content = {
        "format_version": FORMAT_VERSION,
        "model": {name: tensor.cpu() for name, tensor in model.state_dict().items()},
        "settings": settings_of(model.cfg),
        "labels": msgspec.to_builtins(model.labels),
        "provenance": msgspec.to_builtins(provenance),
        **extra,
    }
    buffer = io.BytesIO()  # torch would report a full disk as an internal error
    torch.save(content, buffer)
    write_bytes(path, buffer.getbuffer())


def read_checkpoint(path: Path | str) -> Checkpoint:
    path = Path(path)
    if path.suffix == ".pkl":
        raise UserError(f"{path} is a pickle, which can run code. Only adefs's .pth files open.")
    if not path.is_file():
        raise UserError(
            f"The checkpoint {path} does not exist. `adefs train` writes model_final.pth."
        )
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged archive fails in many ways
        raise UserError(
            f"{path} is damaged, or holds more than tensors and plain values "
            f"({type(error).__name__})."
        ) from error
    version = content.get("format_version") if isinstance(content, dict) else None
    check_format_version(version, FORMAT_VERSION, path)
    try:
        labels = msgspec.convert(content["labels"], LabelSpace)
        provenance = msgspec.convert(content["provenance"], Provenance)
        return Checkpoint(path, content["model"], content["settings"], labels, provenance, content)
    except (KeyError, msgspec.ValidationError) as error:
        raise UserError(f"{path} is damaged: {error!r}.") from error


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


def load_model(cfg: CfgNode) -> tuple[RegionClassifier, Provenance]:
    """The model to evaluate: `MODEL.WEIGHTS`, with those of the config's sources that it has."""
    torch.manual_seed(max(cfg.SEED, 0))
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
    checkpoint = read_checkpoint(cfg.MODEL.WEIGHTS)
    trained = [
        s for s in cfg.SUPERVISION.SOURCES if s in checkpoint.settings["SUPERVISION.SOURCES"]
    ]
    cfg = config_from_settings(settings_of(cfg) | {"SUPERVISION.SOURCES": trained})
    model = RegionClassifier(cfg, checkpoint.labels)
    load_weights(model, checkpoint)
    return model, checkpoint.provenance


def _has_no_learned_head(cfg: CfgNode) -> bool:
    learned = cfg.MODEL.AGAM.ENABLED or cfg.EPISODES.HEAD == "relation"
    return not learned and cfg.MODEL.ROI_HEADS.POOLING != "mask"
