"""From the segmenter's masks to what is measured of them, whatever their class."""

import math
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from adefs_d2.modeling.finding.encoders import Tile
from adefs_d2.modeling.finding.segmenter import Masks

RING = 2  # cells around a mask that are its neighbourhood
CORE = 0.6
SPECK = 0.1  # an island below this share of the largest would only stretch the box


@dataclass
class Rows:
    """Tensors with one row for each of the same things."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self, rows: Tensor | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def cat(cls, parts: list[Self]) -> Self:
        return cls(*(torch.cat([getattr(p, field.name) for p in parts]) for field in fields(cls)))


@dataclass
class Regions(Rows):
    """Masks in one tile."""

    logits: Tensor  # (N, h, w), over the whole tile
    boxes: Tensor  # (N, 4) corners, as shares of the tile
    cover: Tensor  # (N, rows, columns): the share of each of the trunk's cells that is inside
    quality: Tensor
    stability: Tensor  # the IoU of the mask cut at a logit of 1 with that cut at -1

    @classmethod
    def of(cls, masks: Masks, grid: tuple[int, int]) -> Self:
        """`grid` is the trunk's (rows, columns). An empty mask has an empty box and no cover."""
        logits = _without_specks(masks.logits.float().cpu())
        inside = (logits > 0).float()[None]
        cover = F.interpolate(inside, grid, mode="bilinear", antialias=True)[0]
        sure, possible = ((logits > level).sum(dim=(1, 2)) for level in (1, -1))
        (x0, x1), (y0, y1) = _extent(logits.amax(dim=1)), _extent(logits.amax(dim=2))
        boxes = torch.stack([x0, y0, x1, y1], dim=1)
        return cls(logits.half(), boxes, cover, masks.quality.cpu(), sure / possible.clamp(min=1))


def ring_around(cover: Tensor) -> Tensor:
    """(N, rows, columns) weights of the cells just outside each mask."""
    grown = F.max_pool2d(cover, 2 * RING + 1, 1, RING)
    return (grown - cover).clamp(min=0) * (cover < 0.1)


def core_of(cover: Tensor) -> Tensor:
    """(N, rows, columns) booleans: the cells that each mask covers best, which are never none."""
    return cover >= CORE * cover.amax(dim=(1, 2), keepdim=True)


def mean_under(weights: Tensor, cells: Tensor) -> Tensor:
    """(N, D) means of (rows, columns, D) cells under (N, rows, columns) weights."""
    shares = F.normalize(weights.flatten(1), p=1, dim=1)
    return shares @ cells.flatten(0, 1)


def sides_of(boxes: Tensor) -> Tensor:
    """Widths and heights from corners. They are never zero, so they can divide."""
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=1e-4)


def shapes_of(regions: Regions, tile: Tile) -> Tensor:
    """(N, 3): the log of the box's side over the photo's, its log aspect, and its share filled."""
    logs = sides_of(tile.in_photo(regions.boxes)).log()
    size = logs.mean(dim=1) - math.log(math.prod(tile.photo_size)) / 2
    fill = regions.cover.mean(dim=(1, 2)) / sides_of(regions.boxes).prod(dim=1)
    return torch.stack([size, logs[:, 0] - logs[:, 1], fill.clamp(max=1)], dim=1)


def _without_specks(logits: Tensor) -> Tensor:
    cleaned = logits.numpy().copy()
    for mask in cleaned:
        islands, count = ndimage.label(mask > 0)
        if count > 1:
            areas = np.bincount(islands.ravel())
            is_speck = areas < SPECK * areas[1:].max()
            is_speck[0] = False
            mask[is_speck[islands]] *= -1
    return torch.from_numpy(cleaned)


def _extent(profiles: Tensor) -> tuple[Tensor, Tensor]:
    """Where each row first rises above zero and last falls below it, between its samples."""

    def start(values: Tensor) -> Tensor:
        first = (values > 0).byte().argmax(dim=1, keepdim=True)
        inner, outer = values.gather(1, first), values.gather(1, (first - 1).clamp(min=0))
        crossing = first + 0.5 - inner / (inner - outer)
        return crossing.where(first > 0, 0)[:, 0] / values.shape[1]

    return start(profiles), (1 - start(profiles.flip(1))) * (profiles.amax(dim=1) > 0)
