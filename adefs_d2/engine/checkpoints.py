"""Checkpoint files: written atomically, and read without running code.

The weights are under "model", so Detectron2's own checkpointer reads these files too. It is not
used here, because it writes in place, unpickles, and only warns about weights that do not fit.
"""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor

from adefs_d2.common.errors import UserError, check_format_version
from adefs_d2.common.files import write_bytes
from adefs_d2.config import config_from_settings, settings_of
from adefs_d2.data.label_space import LabelSpace
from adefs_d2.engine.provenance import Provenance
from adefs_d2.engine.trunk_weights import TrunkWeights
from adefs_d2.modeling import RegionClassifier
from adefs_d2.modeling.supervision import SUPERVISION_REGISTRY
from adefs_d2.modeling.vocabulary import stored_labels
from adefs_d2.modeling.weight_files import local_weights, read_weight_file

FORMAT_VERSION = 1
LOCAL_KEYS = (
    "MODEL.DEVICE",
    "MODEL.BACKBONE.CACHE_DIR",
    "MODEL.BACKBONE.CACHE_LIMIT_GB",
    "OUTPUT_DIR",
    "DATASETS.IMAGE_ROOT",
)


@dataclass
class Checkpoint:
    """Our model's weights. A file of Detectron2's own checkpointer has no `settings`."""

    path: Path
    weights: dict[str, Tensor]
    settings: dict[str, Any]
    labels: LabelSpace
    provenance: Provenance
    content: dict[str, Any]  # all of the file, with what the trainer or the fine-tuning added

    @property
    def sources(self) -> list[str]:
        """The supervision sources that it was trained with."""
        places = (name.removeprefix("roi_heads.").split(".") for name in self.weights)
        with_weights = dict.fromkeys(place[1] for place in places if place[0] == "sources")
        return self.settings.get("SUPERVISION.SOURCES", list(with_weights))

    def config(self, overrides: Mapping[str, Any] | None = None) -> CfgNode:
        """Its own config, at this machine's precision, with those of its sources that we know."""
        if not self.settings:
            raise UserError(
                f"{self.path} holds no config, as Detectron2's trainer wrote it. Give it to `adefs "
                "fewshot` as MODEL.WEIGHTS, with its config, and use the model_fewshot.pth of that."
            )
        sources = [name for name in self.sources if name in SUPERVISION_REGISTRY]
        kept = tuple(f"SUPERVISION.{name.upper()}." for name in sources)
        dropped = (*LOCAL_KEYS, "MODEL.PRECISION", "SUPERVISION.", "FEWSHOT.")
        settings = {
            key: value
            for key, value in self.settings.items()
            if key.startswith(kept) or not key.startswith(dropped)
        }
        settings |= {"MODEL.WEIGHTS": str(self.path), "SUPERVISION.SOURCES": sources}
        return config_from_settings(settings | dict(overrides or {}), origin=str(self.path))


def save_checkpoint(
    path: Path, cfg: CfgNode, model: RegionClassifier, provenance: Provenance, **extra: Any
) -> None:
    """`extra` adds entries, which must be tensors and plain values."""
    content = {
        "format_version": FORMAT_VERSION,
        "model": {name: tensor.cpu() for name, tensor in model.state_dict().items()},
        "settings": settings_of(cfg),
        "labels": msgspec.to_builtins(model.labels),
        "provenance": msgspec.to_builtins(provenance),
        **extra,
    }
    buffer = io.BytesIO()  # torch would report a full disk as an internal error
    torch.save(content, buffer)
    write_bytes(path, buffer.getbuffer())


def read_weights(name: Path | str) -> Checkpoint | TrunkWeights:
    """Whatever MODEL.WEIGHTS may name: our model, or a backbone from elsewhere."""
    path = local_weights(name)
    content = read_weight_file(path)
    if "format_version" not in content and "settings" not in content:
        if (labels := stored_labels(content, path)) is None:
            return TrunkWeights.of(path, content)
        provenance = Provenance().including(labels, np.empty(0, np.uint64))
        return Checkpoint(path, content.get("model", content), {}, labels, provenance, content)
    check_format_version(content.get("format_version"), FORMAT_VERSION, path)
    try:
        labels = msgspec.convert(content["labels"], LabelSpace)
        provenance = msgspec.convert(content["provenance"], Provenance)
        return Checkpoint(path, content["model"], content["settings"], labels, provenance, content)
    except (KeyError, msgspec.ValidationError) as error:
        raise UserError(f"{path} is damaged: {error!r}.") from error


def read_checkpoint(path: Path | str) -> Checkpoint:
    """A checkpoint of our whole model."""
    if not isinstance(checkpoint := read_weights(path), Checkpoint):
        raise UserError(f"{path} is not a checkpoint: adefs did not write it.")
    return checkpoint
