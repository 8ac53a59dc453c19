"""The loss that attributes and parts share."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from adefs_d2.data.batch import Targets
from adefs_d2.data.sample import Sample
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.supervision.base import Setup, Supervision


class MultiLabel(Supervision):
    """Binary cross-entropy on the positives and a few negatives, over the vocabulary's size."""

    metric = "average_precision"

    def __init__(self, setup: Setup, size: int) -> None:
        super().__init__(setup)
        self.linear = nn.Linear(setup.feature_size, size)

    def sampled(self, present: np.ndarray, known: np.ndarray, sample: Sample) -> dict[str, Any]:
        negatives = sample.rng.random(present.shape) < self.settings.NEGATIVE_SHARE
        return {"present": present, "counted": (present > 0) | negatives, "weight": known}

    def forward(self, features: Features, targets: Targets) -> Tensor:
        return self.linear(features.vectors)

    def loss(self, prediction: Tensor, targets: Targets) -> Tensor:
        losses = F.binary_cross_entropy_with_logits(
            prediction, targets["present"], reduction="none"
        )
        return (losses * targets["counted"]).mean(dim=1)

    def score(self, prediction: Tensor, targets: Targets) -> Tensor:
        """The average precision of each region's ranking of the labels."""
        hits = (targets["present"] >= 0.5).gather(1, prediction.argsort(dim=1, descending=True))
        precision = hits.cumsum(dim=1) / torch.arange(1, hits.shape[1] + 1, device=hits.device)
        return (precision * hits).sum(dim=1) / hits.sum(dim=1).clamp(min=1)
