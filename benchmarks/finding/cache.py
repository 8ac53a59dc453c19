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

    def __init__(self, encoders: Encoders, folder: Path, preset: str) -> None:
        super().__init__(encoders.trunk, encoders.segmenter, encoders.segmenter_zoom)
        self.folder, self.preset = folder, preset

    def encode(self, pixels: Tensor, side: float) -> tuple[Tensor, Encoding]:
        if side != VIEW_SIDE:
            return super().encode(pixels, side)

        def compute() -> list[Tensor]:
            cells, encoding = Encoders.encode(self, pixels, side)
            return [item.half().contiguous().cpu() for item in (cells, *vars(encoding).values())]

        key = sha256(pixels.contiguous().numpy().tobytes())[:24]
        cells, *maps = cached(self.folder / f"{self.preset}-{key}.pt", compute)
        device = next(self.parameters()).device
        return cells.float(), Encoding(*(item.to(device).float() for item in maps))


@contextmanager
def caching(folder: Path | None, preset: str) -> Iterator[None]:
    """Within this block, recognisers get `CachedEncoders`, if there is a folder."""

    def build(*arguments: Any, **options: Any) -> Encoders:
        encoders = build_encoders(*arguments, **options)
        return CachedEncoders(encoders, folder, preset) if folder else encoders

    with mock.patch("adefs_d2.recogniser.finder.build_encoders", build):
        yield
