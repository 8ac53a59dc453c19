"""From the feature map to one vector for each region."""

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F

from adefs_d2.modeling.cell_cues import CUE_COUNT, Cells
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.trunks.base import make_norm

TIGHT_BOX_GROWTH = 1.35  # of each side: from a box that a user draws to its crop box


class GridPooling(nn.Module):
    """The paper's: RoIAlign on the crop box, flattened."""

    def __init__(self, cfg: CfgNode, channels: int) -> None:
        super().__init__()
        self.side = cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION
        self.size = channels * self.side**2

    def forward(self, features: Features) -> Tensor:
        return features.pool(self.side).flatten(1)


class WindowPooling(nn.Module):
    """A weighted mean over the cells of a region's own window."""

    def __init__(self, cfg: CfgNode, channels: int) -> None:
        super().__init__()
        self.size = channels

    def pool(self, cells: Cells, features: Features) -> Tensor:
        """(R, C)"""
        raise NotImplementedError

    def forward(self, features: Features) -> Tensor:
        with torch.autocast(features.maps.device.type, enabled=False):
            cells = Cells.of(features.maps, features.rois[:, 1:] / features.stride)
            return self.pool(cells, features)


class CentrePooling(WindowPooling):
    """Needs no training: the centre of the box, and the cells that look like it."""

    GAIN, BACKGROUND = 3.0, 0.2

    def pool(self, cells: Cells, features: Features) -> Tensor:
        centre = cells.centre_weights()
        weights = features.object_weights = centre * (self.GAIN * cells.likeness(centre)).exp()
        return cells.mean(weights) - self.BACKGROUND * cells.vectors.mean(dim=1)


class BoxPooling(WindowPooling):
    """Needs no training: the cells of a tight box whose look is not also found outside it.

    The tight box is the middle of the crop box, as a recogniser makes it.
    """

    SHARPNESS, POWER, BACKGROUND = 10.0, 4, 0.1

    def pool(self, cells: Cells, features: Features) -> Tensor:
        x, y = cells.x * TIGHT_BOX_GROWTH, cells.y * TIGHT_BOX_GROWTH
        inside = F.logsigmoid(self.SHARPNESS * (1 - torch.maximum(x.abs(), y.abs())))
        units = F.normalize(cells.vectors, dim=2)
        lookalikes = (self.SHARPNESS * units @ units.transpose(1, 2)).softmax(dim=2)
        share_inside = (lookalikes @ inside.exp()[:, :, None])[:, :, 0]
        # In logarithms, so that a box thinner than a cell still picks the nearest cells.
        weights = inside + self.POWER * share_inside.clamp(min=1e-12).log() - (x**2 + y**2) / 2
        weights = features.object_weights = weights.softmax(dim=1)
        return cells.mean(weights) - self.BACKGROUND * cells.vectors.mean(dim=1)


class MaskPooling(WindowPooling):
    """The mean under a predicted mask, less a share of the mean of its background.

    The source "pooling_mask" trains the mask.
    """

    WIDTH, BACKGROUND = 32, 0.25

    def __init__(self, cfg: CfgNode, channels: int) -> None:
        super().__init__(cfg, channels)
        self.learns_from_all = cfg.MODEL.ROI_HEADS.ALL_LOSSES_TRAIN_MASK
        self.head = nn.Sequential(
            make_norm(cfg, CUE_COUNT, "BN"),
            nn.Conv2d(CUE_COUNT, self.WIDTH, 1),
            nn.GELU(),
            nn.Conv2d(self.WIDTH, self.WIDTH, 1),
            nn.GELU(),
            nn.Conv2d(self.WIDTH, 1, 1),
        )

    def pool(self, cells: Cells, features: Features) -> Tensor:
        with torch.no_grad():  # their square roots have no gradient at zero
            cues = cells.cues().unflatten(2, features.maps.shape[2:])
        features.mask_logits = logits = self.head(cues)[:, 0]
        mask = (logits if self.learns_from_all else logits.detach()).flatten(1).sigmoid()
        features.object_weights = mask**2
        return cells.mean(features.object_weights) - self.BACKGROUND * cells.mean(1 - mask)


Pooling = GridPooling | WindowPooling
POOLINGS: dict[str, type[Pooling]] = {
    "grid": GridPooling,
    "centre": CentrePooling,
    "box": BoxPooling,
    "mask": MaskPooling,
}
