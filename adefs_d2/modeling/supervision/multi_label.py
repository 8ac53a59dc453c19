"""The loss that attributes and parts share."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from adefs_d2.data.mapper import Targets
from adefs_d2.data.sample import Sample
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.postprocessing import Output
from adefs_d2.modeling.supervision.base import Setup, Supervision, field_of


class MultiLabel(Supervision):
    """Binary cross-entropy on the positives and a few negatives.

    The authors divide its sum by the size of their vocabulary. That same number divides it here,
    whatever the vocabulary, so that one label always weighs what one of theirs does.

    Its output, `pred_<source>`, has a probability for each of the `vocabulary`'s names.
    """

    metric = "average_precision"
    authors_vocabulary_size: ClassVar[int] = 159

    def __init__(self, setup: Setup, vocabulary: list[str], *, graded: bool = False) -> None:
        super().__init__(setup)
        self.linear = nn.Linear(setup.feature_size, len(vocabulary))
        self.field = f"pred_{self.name}"
        self.names = {self.field: vocabulary}
        # Counting a share of the negatives divides the learned odds by it. Graded labels are
        # seldom exactly 0, so nearly all of them count.
        share = self.settings.NEGATIVE_SHARE
        self.logit_offset = math.log(share) if share and not graded else 0.0

    def sampled(self, present: np.ndarray, known: np.ndarray, sample: Sample) -> dict[str, Any]:
        """Targets from (R, labels) values and which regions have them."""
        negatives = sample.rng.random(present.shape) < self.settings.NEGATIVE_SHARE
        return {"present": present, "counted": (present > 0) | negatives, "weight": known}

    def forward(self, features: Features, targets: Targets) -> Tensor:
        return self.linear(features.vectors)

    def loss(self, prediction: Tensor, targets: Targets) -> Tensor:
        losses = F.binary_cross_entropy_with_logits(
            prediction, targets["present"], reduction="none"
        )
        return (losses * targets["counted"]).sum(dim=1) / self.authors_vocabulary_size

    def predict(self, features: Features) -> dict[str, Any]:
        return {self.field: (self(features, {}).float() + self.logit_offset).sigmoid()}

    def measure(self, outputs: Sequence[Output], targets: Targets) -> Tensor:
        """The average precision of each region's ranking of the labels."""
        ranking = field_of(outputs, self.field).argsort(dim=1, descending=True)
        hits = (targets["present"] >= 0.5).gather(1, ranking)
        precision = hits.cumsum(dim=1) / torch.arange(1, hits.shape[1] + 1, device=hits.device)
        return (precision * hits).sum(dim=1) / hits.sum(dim=1).clamp(min=1)
