"""What every further encoder does, and timm's networks as such."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from adefs_d2.modeling.cell_cues import Cells
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.trunks.base import Trunk
from adefs_d2.modeling.trunks.timm_trunk import TimmTrunk


class RegionEncoder(nn.Module):
    """A pretrained trunk with its own preprocessing, and a way to pool its map.

    Args:
        name: as in MODEL.ENCODERS. It also names the feature.
        side: of the windows that the trunk takes, in pixels.
    """

    def __init__(self, name: str, trunk: Trunk, side: int) -> None:
        super().__init__()
        self.name, self.trunk, self.side, self.width = name, trunk, side, trunk.channels

    @property
    def architecture(self) -> dict[str, Any]:
        """What builds it again without a download, beside its name."""
        return {}

    def maps(self, windows: Tensor) -> Tensor:
        """(R, width, h, w), from (R, 3, H, W) RGB windows in 0 to 255."""
        if windows.shape[2:] != (self.side, self.side):
            windows = F.interpolate(windows.float(), self.side, mode="bilinear", antialias=True)
        return self.trunk(windows)["map"]

    def pool(self, cells: Tensor, weights: Tensor) -> Tensor:
        """(R, width), from (R, n, width) cells and their (R, n) weights, which sum to 1."""
        raise NotImplementedError

    def vectors(self, maps: Tensor, features: Features) -> Tensor:
        """(R, width) of unit length, once the ROI heads have pooled the backbone's `features`."""
        with torch.autocast(maps.device.type, enabled=False):
            weights = F.interpolate(_object_weights(features), maps.shape[2:], mode="bilinear")
            weights = F.normalize(weights.flatten(1) + 1e-12, p=1, dim=1)
            return F.normalize(self.pool(maps.float().flatten(2).mT, weights), dim=1)

    def forward(self, windows: Tensor, features: Features) -> Tensor:
        return self.vectors(self.maps(windows), features)


def _object_weights(features: Features) -> Tensor:
    """(R, 1, h, w) on the backbone's grid. Grid pooling has none, so the box's centre serves."""
    weights = features.object_weights
    if weights is None:
        weights = Cells.of(features.maps, features.rois[:, 1:] / features.stride).centre_weights()
    return weights.unflatten(1, features.maps.shape[2:])[:, None]


class TimmEncoder(RegionEncoder):
    """One of timm's networks: the mean of the object's cells, less a share of the window's."""

    SIDE, BACKGROUND = 224, 0.1

    def __init__(self, name: str, *, download: bool = True) -> None:
        trunk = TimmTrunk.frozen(name, download=download, window_side=self.SIDE)
        super().__init__(name, trunk, self.SIDE)

    def pool(self, cells: Tensor, weights: Tensor) -> Tensor:
        return (weights[:, None] @ cells)[:, 0] - self.BACKGROUND * cells.mean(dim=1)
