"""Predict the object's binary mask inside the crop box, with Mask R-CNN's head."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling.roi_heads.mask_head import MaskRCNNConvUpsampleHead
from detectron2.structures import Boxes
from torch import Tensor
from torch.nn import functional as F

from adefs_d2.data.mapper import Targets
from adefs_d2.data.sample import Sample
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.postprocessing import Output
from adefs_d2.modeling.supervision.base import Setup, Supervision, register_supervision


class BinaryMask(Supervision):
    """Predictions are (R, side, side) logits, and the target "mask" has that shape."""

    metric = "iou"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.require(setup.labels.has_masks, "masks, and this benchmark has boxes only")

    def masks_in(self, sample: Sample, boxes: list[list[float]], side: int) -> dict[str, Any]:
        """Targets: each region's mask on a grid over its box."""
        pairs = zip(sample.regions, boxes, strict=True)
        return {
            "mask": [sample.mask_on_grid(region, box, side) for region, box in pairs],
            "weight": ["segmentation" in region for region in sample.regions],
            "box": np.array(boxes, np.float32),
        }

    def loss(self, prediction: Tensor, targets: Targets) -> Tensor:
        losses = F.binary_cross_entropy_with_logits(prediction, targets["mask"], reduction="none")
        return losses.mean(dim=(1, 2))

    def frames(self, features: Features) -> Tensor:
        """(R, 4): the boxes that the predictions cover."""
        return features.rois[:, 1:]

    def predict(self, features: Features) -> dict[str, Any]:
        masks = self(features, {}).float().sigmoid()[:, None]
        return {"pred_masks": masks, "mask_boxes": Boxes(self.frames(features))}

    def measure(self, outputs: Sequence[Output], targets: Targets) -> Tensor:
        """The IoU of the pasted masks with the true ones, at the centres of the target's cells."""
        side = targets["mask"].shape[1]
        steps = (torch.arange(side, device=targets["box"].device) + 0.5) / side
        x0, y0, x1, y1 = targets["box"][:, :, None].unbind(1)
        rows, columns = (y0 + steps * (y1 - y0)).long(), (x0 + steps * (x1 - x0)).long()
        masks = (mask for output in outputs for mask in output["instances"].pred_masks)
        guess = torch.stack(
            [
                mask[ys.clamp(0, len(mask) - 1)[:, None], xs.clamp(0, mask.shape[1] - 1)]
                for mask, ys, xs in zip(masks, rows, columns, strict=True)
            ]
        )
        truth = targets["mask"] >= 0.5
        return (guess & truth).sum(dim=(1, 2)) / (guess | truth).sum(dim=(1, 2)).clamp(min=1)


@register_supervision("mask", weight=1, resolution=14, convolutions=4, width=256)
class RegionMask(BinaryMask):
    """The same head for every class, so it also outlines novel objects."""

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
