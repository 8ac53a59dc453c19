"""Train the mask under which mask pooling averages a region's window."""

from typing import Any

from torch import Tensor

from adefs_d2.data.mapper import Targets
from adefs_d2.data.sample import Sample
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.supervision.base import Setup, register_supervision
from adefs_d2.modeling.supervision.mask import BinaryMask


@register_supervision("pooling_mask", weight=1)
class PoolingMask(BinaryMask):
    """Its mask, over the whole window, is `pred_masks` unless the source "mask" is on too."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.require(setup.cfg.MODEL.ROI_HEADS.POOLING == "mask", "MODEL.ROI_HEADS.POOLING mask")
        self.has_output = "mask" not in setup.cfg.SUPERVISION.SOURCES
        self.side, remainder = divmod(setup.cfg.INPUT.REGION.SIZE, setup.stride)
        self.require(not remainder, f"an INPUT.REGION.SIZE that is a multiple of {setup.stride}")

    def targets(self, sample: Sample) -> dict[str, Any]:
        return self.masks_in(sample, [[0, 0, sample.view.width, sample.view.height]], self.side)

    def forward(self, features: Features, targets: Targets) -> Tensor:
        assert features.mask_logits is not None
        return features.mask_logits

    def frames(self, features: Features) -> Tensor:
        extent = self.side * features.stride
        return features.rois.new_tensor([0, 0, extent, extent]).expand(len(features.rois), 4)

    def predict(self, features: Features) -> dict[str, Any]:
        return super().predict(features) if self.has_output else {}

    def loss(self, prediction: Tensor, targets: Targets) -> Tensor:
        """Cross-entropy plus soft Dice, which keeps small objects from being outvoted."""
        guess, truth = prediction.sigmoid().flatten(1), targets["mask"].flatten(1)
        dice = 2 * (guess * truth).sum(dim=1) / (guess.sum(dim=1) + truth.sum(dim=1) + 1e-6)
        return super().loss(prediction, targets) + 1 - dice
