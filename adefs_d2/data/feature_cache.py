"""A frozen trunk's feature maps on disk.

An entry's name is a hash of all that it depends on: the weights, the view, and the bytes of the
image file. So it is never stale, runs share it, and any of it may be deleted at any time.
"""

import re
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from adefs_d2.common.caches import mark_as_used, trim
from adefs_d2.common.errors import UserError
from adefs_d2.common.files import atomic_write, file_checksum, sha256
from adefs_d2.data.views import View

ENTRY_PATTERN = re.compile(r"[0-9a-f]{24}/[0-9a-f]{2}/[0-9a-f]{30}\.npy")
TRIMMED_SHARE = 0.9  # of the limit; the rest is room to write before the folder is listed again


class FeatureCache:
    """One trunk's entries in `folder`, where those of all trunks share `limit` bytes."""

    def __init__(self, folder: Path, trunk_key: str, limit: float) -> None:
        self.root, self.folder, self.limit = folder, folder / trunk_key[:24], limit
        self._room = 0.0  # bytes that may be written before the next trim

    def entry(self, image: Path, view: View, reduced: bool) -> Path:
        """Where this view's map is, or would be, stored."""
        try:
            key = sha256(f"{file_checksum(image)} {view} {reduced}".encode())
        except FileNotFoundError:
            raise UserError(f"{image} is missing.") from None
        return self.folder / key[:2] / f"{key[2:32]}.npy"

    def store(self, entry: Path, feature_map: Tensor) -> None:
        """Keep a (C, h, w) map, which is in half precision and on the CPU."""
        try:
            with atomic_write(entry) as stream:
                np.save(stream, feature_map.permute(1, 2, 0).contiguous().numpy())
                self._room -= stream.tell()
        except (UserError, OSError) as error:
            raise UserError(
                f"The feature cache is unusable: {error} Set MODEL.BACKBONE.CACHE_DIR to another "
                "folder, or MODEL.BACKBONE.CACHE False."
            ) from error
        if self._room < 0:
            self._trim()

    def _trim(self) -> None:
        """Delete the entries used longest ago. Files that we did not name are never touched."""
        entries = (
            path
            for path in self.root.glob("*/*/*.npy")
            if ENTRY_PATTERN.fullmatch(path.relative_to(self.root).as_posix())
        )
        self._room = self.limit - trim(entries, TRIMMED_SHARE * self.limit)


def load_entry(entry: Path) -> Tensor | None:
    """(C, h, w) in half precision, or None if the entry has to be computed."""
    try:
        feature_map = torch.from_numpy(np.load(entry)).permute(2, 0, 1)
    except (OSError, ValueError, EOFError):
        return None
    mark_as_used(entry)
    return feature_map
