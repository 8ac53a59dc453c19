"""Chooses the views of an image: all of it at one size, or a window around each region."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor

from adefs_d2.data.views import View


@dataclass(frozen=True)
class Framing:
    """The geometry among the config's INPUT keys, for training or for testing."""

    by_region: bool
    short_sides: tuple[int, ...]  # of whole images; one is drawn
    long_side: int
    enlarge: bool
    window_size: int  # this and the next three: INPUT.REGION
    window_shape: str
    window_scale: float
    min_window: int
    random_crop: bool
    random_flip: bool

    @classmethod
    def from_config(cls, cfg: CfgNode, *, training: bool) -> Self:
        """Only training has random sizes, crops and flips."""
        settings, region = cfg.INPUT, cfg.INPUT.REGION
        short_sides = settings.MIN_SIZE_TRAIN if training else settings.MIN_SIZE_TEST
        return cls(
            by_region=settings.VIEW == "region",
            short_sides=tuple(np.atleast_1d(short_sides).tolist()),
            long_side=settings.MAX_SIZE_TRAIN if training else settings.MAX_SIZE_TEST,
            enlarge=settings.ENLARGE,
            window_size=region.SIZE,
            window_shape=region.SHAPE,
            window_scale=region.SCALE,
            min_window=region.MIN_WINDOW,
            random_crop=training and region.RANDOM_CROP,
            random_flip=training and settings.RANDOM_FLIP == "horizontal",
        )

    def image_view(self, height: int, width: int, rng: np.random.Generator) -> View:
        """All of an image of this size."""
        mirrored = self._draw_flip(rng)
        shape = self.resized_shape(height, width, int(rng.choice(self.short_sides)))
        return View((0, 0, width, height), *shape, mirrored)

    def region_view(self, box: Tensor, height: int, width: int, rng: np.random.Generator) -> View:
        """The window of one corner box in an image of this size."""
        mirrored = self._draw_flip(rng)
        if self.random_crop:
            window = _random_window(box, rng)
        else:
            window = self.windows(box[None], torch.tensor([width, height]).float())[0]
        x0, y0, x1, y1 = window.tolist()
        inside = (x0, y0, min(x1, width), min(y1, height))
        return View(inside, self.window_size, self.window_size, mirrored, is_crop=True)

    def windows(self, boxes: Tensor, image_size: Tensor) -> Tensor:
        """The window around each corner box, inside an image of (width, height) `image_size`."""
        centre, extent = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
        if self.window_shape == "outer_square":
            extent = extent.amax(dim=1, keepdim=True).expand_as(extent)
        elif self.window_shape == "inner_square":
            extent = extent.amin(dim=1, keepdim=True).expand_as(extent)
        extent = torch.minimum((extent * self.window_scale).clamp(min=self.min_window), image_size)
        origin = torch.minimum((centre - extent / 2).clamp(min=0), image_size - extent)
        return torch.cat([origin, origin + extent], dim=1)

    def resized_shape(self, height: int, width: int, short_side: int) -> tuple[int, int]:
        """In whole numbers throughout, which ONNX export can follow for any image size."""
        short, long = torch.sym_min(height, width), torch.sym_max(height, width)

        def resized(side: int) -> int:
            by_short = (2 * side * short_side + short) // (2 * short)
            by_long = (2 * side * self.long_side + long) // (2 * long)
            fitted = torch.sym_max(1, torch.sym_min(by_short, by_long))
            return fitted if self.enlarge else torch.sym_min(fitted, side)

        return resized(height), resized(width)

    def _draw_flip(self, rng: np.random.Generator) -> bool:
        return self.random_flip and bool(rng.random() < 0.5)


def _random_window(box: Tensor, rng: np.random.Generator) -> Tensor:
    """The usual random resized crop: 8% to all of the area, aspect within 3:4 to 4:3."""
    extent = (box[2:] - box[:2]).numpy()
    area, aspect = rng.uniform(0.08, 1) * extent.prod(), (4 / 3) ** rng.uniform(-1, 1)
    size = np.minimum(np.sqrt([area * aspect, area / aspect]), extent)
    origin = box[:2].numpy() + rng.random(2) * (extent - size)
    return torch.tensor([*origin, *(origin + size)])
