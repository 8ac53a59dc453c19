"""Keeps the costly steps on disk, so that runs with other examples share them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from adefs_d2.common.files import sha256, write_bytes
from adefs_d2.modeling.finding.encoders import Encoders
from adefs_d2.modeling.finding.presets import build_encoders
from adefs_d2.modeling.finding.segmenter import Encoding
from adefs_d2.modeling.finding.tiling import VIEW_SIDE


def cached(path: Path, compute: Callable[[], Any]) -> Any:
    """`compute` returns tensors, in lists or dicts."""
    if not path.exists():
        torch.save(compute(), stream := BytesIO())
        write_bytes(path, stream.getvalue())
    return torch.load(path)


class CachedEncoders(Encoders):
    """The same networks, with their outputs rounded to fp16 and kept under `folder`."""

    def __init__(self, encoders: Encoders, folder: Path) -> None:
        super().__init__(encoders.trunk, encoders.segmenter)
        self.folder = folder

    def encoding(self, pixels: Tensor, side: float) -> Encoding:
        def compute() -> list[Tensor]:
            maps = vars(Encoders.encoding(self, pixels, side)).values()
            return [item.half().contiguous().cpu() for item in maps]

        maps = cached(self._path("sam", pixels, side), compute)
        return Encoding(*(item.to(next(self.parameters()).device).float() for item in maps))

    def cells(self, pixels: Tensor, side: float) -> Tensor:
        path = self._path(f"cells{self.trunk.channels}", pixels, side)
        return cached(path, lambda: Encoders.cells(self, pixels, side).half().contiguous()).float()

    def _path(self, network: str, pixels: Tensor, side: float) -> Path:
        key = sha256(pixels.contiguous().numpy().tobytes())[:24]
        return self.folder / f"{network}-{key}{'' if side == VIEW_SIDE else side}.pt"


@contextmanager
def caching(folder: Path | None) -> Iterator[None]:
    """Within this block, recognisers get `CachedEncoders`, if there is a folder."""

    def build(*arguments: Any, **options: Any) -> Encoders:
        encoders = build_encoders(*arguments, **options)
        return CachedEncoders(encoders, folder) if folder else encoders

    with mock.patch("adefs_d2.recogniser.finder.build_encoders", build):
        yield
