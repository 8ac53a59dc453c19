"""Predict the object's binary mask inside the crop box, with Mask R-CNN's head."""

from typing import Any

from detectron2.layers import ShapeSpec
from detectron2.modeling.roi_heads.mask_head import MaskRCNNConvUpsampleHead
from torch import Tensor
from torch.nn import functional as F

from adefs_d2.data.batch import Targets
from adefs_d2.data.sample import Sample
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.supervision.base import Setup, Supervision, register_supervision


class BinaryMask(Supervision):
    """Predictions are (R, side, side) logits, and the target "mask" has that shape."""

    metric = "iou"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.require(setup.labels.has_masks, "masks, and this benchmark has boxes only")

    def masks_in(self, sample: Sample, boxes: list[list[float]], side: int) -> dict[str, Any]:
        pairs = zip(sample.regions, boxes, strict=True)
        return {
            "mask": [sample.mask_on_grid(region, box, side) for region, box in pairs],
            "weight": ["segmentation" in region for region in sample.regions],
        }

    def loss(self, prediction: Tensor, targets: Targets) -> Tensor:
        losses = F.binary_cross_entropy_with_logits(prediction, targets["mask"], reduction="none")
        return losses.mean(dim=(1, 2))

    def score(self, prediction: Tensor, targets: Targets) -> Tensor:
        guess, truth = prediction > 0, targets["mask"] >= 0.5
        return (guess & truth).sum(dim=(1, 2)) / (guess | truth).sum(dim=(1, 2)).clamp(min=1)


@register_supervision("mask", weight=1, resolution=14, convolutions=4, width=256)
class RegionMask(BinaryMask):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.head = MaskRCNNConvUpsampleHead(
            ShapeSpec(channels=setup.channels),
            num_classes=1,
            conv_dims=[self.settings.WIDTH] * (self.settings.CONVOLUTIONS + 1),
        )

    def targets(self, sample: Sample) -> dict[str, Any]:
        return self.masks_in(sample, sample.crop_boxes.tolist(), 2 * self.settings.RESOLUTION)

    def forward(self, features: Features, targets: Targets) -> Tensor:
        return self.head.layers(features.pool(self.settings.RESOLUTION))[:, 0]
