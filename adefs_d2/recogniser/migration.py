"""Turns a recogniser file of format 1 into one of format 2 that gives the same answers."""

from pathlib import Path
from typing import Any

import msgspec
from torch import Tensor

from adefs_d2.common.errors import UserError
from adefs_d2.sources.records import Box


class _Example(msgspec.Struct):
    label: str
    name: str  # the file's, then any box
    key: str
    is_whole_image: bool


def from_format_1(
    description: dict[str, Any], tensors: dict[str, Tensor], path: Path
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Its one mean and spread of likeness become each class's weight and bias."""
    tensors = dict(tensors)
    prototypes, likeness = tensors.pop("head.prototypes", None), tensors.pop("head.likeness", None)
    if prototypes is None or likeness is None or likeness.shape != (2,):
        raise UserError(f"{path} is damaged: it lacks head.prototypes or head.likeness.")
    mean, spread = likeness
    tensors["head.familiarity.weight"] = prototypes / spread
    tensors["head.familiarity.bias"] = (-mean / spread).expand(prototypes.shape[:1])
    examples = msgspec.convert(description.get("examples"), list[_Example])
    changed = {"examples": list(map(_example, examples)), "familiarity_mix": description.get("mix")}
    return description | changed, tensors


def _example(old: _Example) -> dict[str, Any]:
    file, box = old.name, None
    if not old.is_whole_image:
        file, _, numbers = old.name.rpartition(" [")
        box = msgspec.json.decode(f"[{numbers}", type=Box)
    return {"label": old.label, "file": file, "box": box, "joint_hash": (old.key, old.label)}
