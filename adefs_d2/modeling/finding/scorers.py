"""Weighted sums of cues. `benchmarks.finding.fit` made the weights, which serve every task."""

from pathlib import Path

import msgspec
import torch
from torch import Tensor

from adefs_d2.modeling.finding.cues import Cues

WEIGHTS = Path(__file__).with_name("scorers.json")


class Scorer(msgspec.Struct):
    """A logistic or softmax regression."""

    weights: dict[str, float]
    bias: float = 0.0

    def __call__(self, cues: Cues) -> Tensor:
        terms = [weight * cues[name] for name, weight in self.weights.items()]
        return torch.stack(terms).sum(dim=0) + self.bias


class Scorers(msgspec.Struct):
    """In the order of their use. Each gives logits."""

    mask: Scorer  # that a mask is one whole object of a class, taken alone
    naming: Scorer  # which of the shortlisted classes it is
    among_rivals: Scorer  # that it is an object, and the best mask of that object
    checked_naming: Scorer  # the last two again, once the ROI heads have seen it
    checked: Scorer


def shipped_scorers() -> Scorers:
    return msgspec.json.decode(WEIGHTS.read_bytes(), type=Scorers)
