"""What the heads work on."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from detectron2.layers import roi_align
from torch import Tensor


@dataclass
class Features:
    maps: Tensor  # (N, C, h, w)
    stride: int
    rois: Tensor  # (R, 5): the image's place in the batch, then the crop box's corners
    trunk: Callable[[Tensor], Tensor]  # for sources that make images of their own
    regions: Tensor | None = None  # (R, D), set by the ROI heads before the sources run
    mask_logits: Tensor | None = None  # (R, h, w), set by mask pooling

    @property
    def vectors(self) -> Tensor:
        """(R, D): the feature of each region, which the few-shot classifiers receive."""
        assert self.regions is not None
        return self.regions

    def pool(self, side: int) -> Tensor:
        """(R, C, side, side) by RoIAlign with one sample a bin."""
        # Autocast would round the boxes too: in bfloat16, 1101 becomes 1104.
        with torch.autocast(self.maps.device.type, enabled=False):
            return roi_align(self.maps.float(), self.rois, (side, side), 1 / self.stride, 1, True)
