"""Describes each cell of a region's window without reference to any class.

Only a cell's place in the crop box and its likeness to other cells are used. A mask head that
sees nothing else carries over from a few base classes to any novel one.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

LIKENESS_THRESHOLDS = (0.3, 0.5, 0.7)
CUE_COUNT = 6 + 7 * len(LIKENESS_THRESHOLDS)
SHARPNESS = 15.0  # of the soft edges of boxes and thresholds


@dataclass
class Cells:
    """The n cells of each of R windows. `x` and `y` run from -1 to 1 across the crop box."""

    vectors: Tensor  # (R, n, C)
    x: Tensor  # (R, n)
    y: Tensor

    @classmethod
    def of(cls, maps: Tensor, boxes: Tensor) -> "Cells":
        """`boxes` are (R, 4) corners, in cells."""
        rows, columns = (torch.arange(side, device=maps.device) + 0.5 for side in maps.shape[2:])
        y, x = (grid.flatten() for grid in torch.meshgrid(rows, columns, indexing="ij"))
        x0, y0, x1, y1 = boxes[:, :, None].unbind(1)
        vectors = maps.float().flatten(2).transpose(1, 2)
        return cls(vectors, (2 * x - x0 - x1) / (x1 - x0), (2 * y - y0 - y1) / (y1 - y0))

    @cached_property
    def directions(self) -> Tensor:
        return F.normalize(self.vectors - self.vectors.mean(dim=1, keepdim=True), dim=2)

    def centre_weights(self, spread: float = 0.4) -> Tensor:
        return (-(self.x**2 + self.y**2) / (2 * spread**2)).softmax(dim=1)

    def mean(self, weights: Tensor) -> Tensor:
        """(R, C)"""
        return _weighted_sum(self.vectors, weights / (weights.sum(dim=1, keepdim=True) + 1e-12))

    def likeness(self, weights: Tensor) -> Tensor:
        """(R, n): each cell's cosine with the weighted cells."""
        typical = F.normalize(_weighted_sum(self.directions, weights), dim=1)
        return (self.directions @ typical[:, :, None])[:, :, 0]

    def cues(self) -> Tensor:
        """(R, CUE_COUNT, n)"""
        x, y, centre = self.x, self.y, self.centre_weights()
        radius = torch.maximum(x.abs(), y.abs())
        inside, rim = _above(1 - radius, 0.0), _above(radius, 0.9)
        cues = [x.abs().clamp(max=2), y.abs().clamp(max=2), centre / centre.amax(1, keepdim=True)]
        cues += [inside, self.likeness(centre), self.likeness(rim)]
        # Each cell proposes the cells like it as the object. How does that set sit in the box?
        affinity = self.directions @ self.directions.transpose(1, 2)
        moments = [inside * term for term in (x, y, x * x, y * y)]
        terms = torch.stack([inside, *moments, 1 - inside, centre], dim=2)
        for threshold in LIKENESS_THRESHOLDS:
            area, *sums, outside, central = (_above(affinity, threshold) @ terms).unbind(2)
            area = area + 1e-3
            mean_x, mean_y, mean_xx, mean_yy = (total / area for total in sums)
            cues += [
                (area / (inside.sum(dim=1, keepdim=True) + 1e-3)).sqrt(),
                mean_x.abs(),
                mean_y.abs(),
                (mean_xx - mean_x**2).clamp(min=0).sqrt(),
                (mean_yy - mean_y**2).clamp(min=0).sqrt(),
                outside / (area + outside),
                central.sqrt(),
            ]
        return torch.stack(cues, dim=1)


def _weighted_sum(vectors: Tensor, weights: Tensor) -> Tensor:
    return (weights[:, None] @ vectors)[:, 0]


def _above(values: Tensor, threshold: float) -> Tensor:
    return torch.sigmoid(SHARPNESS * (values - threshold))
