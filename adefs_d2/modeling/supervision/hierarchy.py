"""Classify a region at four levels of WordNet, with a linear classifier for each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from adefs_d2.data.mapper import Targets
from adefs_d2.data.sample import Sample
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.postprocessing import Output
from adefs_d2.modeling.supervision.base import Setup, Supervision, field_of, register_supervision


class ConceptLevels(Supervision):
    """Predictions are the logits of all levels side by side; the losses are summed.

    Its output has each level's best concept, coarsest first, as (R, levels) numbers.
    """

    field = "pred_hierarchy"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        concepts = setup.labels.class_concepts
        self.require(any(concepts), "WordNet chains for the base classes (adefs build --senses)")
        levels = [sorted(set(level)) for level in zip(*filter(None, concepts), strict=True)]
        self.names = {self.field: levels}
        self.sizes = [len(level) for level in levels]
        self.known = np.array([bool(chain) for chain in concepts])
        self.table = np.zeros((len(concepts), len(levels)), np.int64)
        for label, chain in enumerate(concepts):
            for depth, concept in enumerate(chain):
                self.table[label, depth] = levels[depth].index(concept)

    def targets(self, sample: Sample) -> dict[str, Any]:
        return {"concepts": self.table[sample.classes], "weight": self.known[sample.classes]}

    def loss(self, prediction: Tensor, targets: Targets) -> Tensor:
        levels = zip(prediction.split(self.sizes, dim=1), targets["concepts"].T, strict=True)
        losses = [F.cross_entropy(logits, labels, reduction="none") for logits, labels in levels]
        return torch.stack(losses).sum(dim=0)

    def predict(self, features: Features) -> dict[str, Any]:
        levels = self(features, {}).split(self.sizes, dim=1)
        return {self.field: torch.stack([logits.argmax(dim=1) for logits in levels], dim=1)}

    def measure(self, outputs: Sequence[Output], targets: Targets) -> Tensor:
        return (field_of(outputs, self.field) == targets["concepts"]).float().mean(dim=1)


@register_supervision("hierarchy", weight=1)
class HierarchyClassifier(ConceptLevels):
    """The paper's hierarchy classifier."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.linear = nn.Linear(setup.feature_size, sum(self.sizes))

    def forward(self, features: Features, targets: Targets) -> Tensor:
        return self.linear(features.vectors)
