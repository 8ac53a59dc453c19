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
import torch
from detectron2.config import CfgNode
from torch import Tensor

from adefs_d2.common.errors import UserError, check_format_version
from adefs_d2.common.files import write_bytes
from adefs_d2.config import config_from_settings, settings_of
from adefs_d2.data.label_space import LabelSpace
from adefs_d2.engine.provenance import Provenance
from adefs_d2.modeling import RegionClassifier

FORMAT_VERSION = 1
LOCAL_KEYS = ("MODEL.DEVICE", "MODEL.BACKBONE.CACHE_DIR", "OUTPUT_DIR", "DATASETS.IMAGE_ROOT")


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
