"""Regress from the crop box to the tight box, the same way for every class."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.structures import Boxes
from fvcore.nn import smooth_l1_loss
from torch import Tensor, nn
from torch.nn import functional as F

from adefs_d2.data.mapper import Targets
from adefs_d2.data.sample import Sample
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.postprocessing import Output
from adefs_d2.modeling.supervision.base import Setup, Supervision, field_of, register_supervision

# A regression on thousands of raw activations diverges at the learning rate that suits the
# classifier, and one on unit vectors learns little more than the mean box. At this length the
# curvature is at most 5 / 4 * (4**2 + 1) = 21, and the paper's solver is stable up to 30.
FEATURE_LENGTH = 4.0


@register_supervision("box", weight=5)
class BoxRegression(Supervision):
    """Its output replaces `pred_boxes`, which are otherwise the crop boxes."""

    metric = "iou"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.transform = Box2BoxTransform(weights=(1.0, 1.0, 1.0, 1.0))
        self.linear = nn.Linear(setup.feature_size, 4)
        nn.init.normal_(self.linear.weight, std=0.001)
        nn.init.zeros_(self.linear.bias)

    def targets(self, sample: Sample) -> dict[str, Any]:
        deltas = self.transform.get_deltas(sample.crop_boxes, sample.tight_boxes)
        return {"deltas": deltas, "tight": sample.tight_boxes}

    def forward(self, features: Features, targets: Targets) -> Tensor:
        return self.linear(FEATURE_LENGTH * F.normalize(features.vectors, dim=1))

    def loss(self, prediction: Tensor, targets: Targets) -> Tensor:
        return smooth_l1_loss(prediction, targets["deltas"], beta=1.0).mean(dim=1)

    def predict(self, features: Features) -> dict[str, Any]:
        deltas = self(features, {}).float()
        return {"pred_boxes": Boxes(self.transform.apply_deltas(deltas, features.rois[:, 1:]))}

    def measure(self, outputs: Sequence[Output], targets: Targets) -> Tensor:
        guess, tight = field_of(outputs, "pred_boxes"), targets["tight"]
        low, high = (
            torch.maximum(guess[:, :2], tight[:, :2]),
            torch.minimum(guess[:, 2:], tight[:, 2:]),
        )
        overlap = (high - low).clamp(min=0).prod(dim=1)
        return overlap / (Boxes(guess).area() + Boxes(tight).area() - overlap)
