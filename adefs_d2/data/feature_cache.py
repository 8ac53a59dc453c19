"""A frozen trunk's feature maps on disk.

An entry's name is a hash of all that it depends on: the weights, the view, and the bytes of the
image file. So it is never stale, runs share it, and any of it may be deleted at any time.
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import atomic_write, sha256
from adefs_d2.data.views import View


class FeatureCache:
    def __init__(self, folder: Path, trunk_key: str) -> None:
        self.folder = folder / trunk_key[:24]

    def entry(self, image: Path, view: View, reduced: bool) -> Path:
        try:
            key = sha256(f"{sha256(image.read_bytes())} {view} {reduced}".encode())
        except FileNotFoundError:
            raise UserError(f"{image} is missing.") from None
        return self.folder / key[:2] / f"{key[2:32]}.npy"


def load_entry(entry: Path) -> Tensor | None:
    """(C, h, w) in half precision, or None if the entry has to be computed."""
    try:
        return torch.from_numpy(np.load(entry)).permute(2, 0, 1)
    except (FileNotFoundError, ValueError, EOFError):
        return None


def store_entry(entry: Path, feature_map: Tensor) -> Tensor:
    """Returns the map as it is stored, so that the first run equals later ones."""
    stored = feature_map.half().cpu().permute(1, 2, 0).contiguous()
    with atomic_write(entry) as stream:
        np.save(stream, stored.numpy())
    return stored.permute(2, 0, 1)
