"""From cues to logits. `benchmarks.finding.fit` made the weights, which serve every task."""

from functools import cached_property
from pathlib import Path

import msgspec
import torch
from torch import Tensor
from torch.nn import functional as F

from adefs_d2.modeling.finding.cues import Cues

WEIGHTS = Path(__file__).with_name("scorers.json")


class Unit(msgspec.Struct):
    """A hidden unit. Its `weights` are in the order of its scorer's."""

    weights: list[float]
    bias: float
    gain: float


class Scorer(msgspec.Struct, omit_defaults=True, dict=True):
    """A logistic or softmax regression, to which a hidden layer may add."""

    weights: dict[str, float]
    bias: float = 0.0
    hidden: list[Unit] = []

    def __call__(self, cues: Cues) -> Tensor:
        weights, biases, gains = self._layers
        sums = F.linear(torch.stack([cues[name] for name in self.weights], dim=-1), weights, biases)
        return sums[..., 0] + F.silu(sums[..., 1:]) @ gains

    @cached_property
    def _layers(self) -> tuple[Tensor, Tensor, Tensor]:
        return (
            torch.tensor([list(self.weights.values()), *(unit.weights for unit in self.hidden)]),
            torch.tensor([self.bias, *(unit.bias for unit in self.hidden)]),
            torch.tensor([unit.gain for unit in self.hidden]),
        )


class Scorers(msgspec.Struct):
    """In the order of their use. Each gives logits."""

    mask: Scorer  # that a mask is one whole object of a class, taken alone
    naming: Scorer  # which of the shortlisted classes it is
    among_rivals: Scorer  # that it is an object, and the best mask of that object
    checked_naming: Scorer  # the last two again, once the ROI heads have seen it
    checked: Scorer


def shipped_scorers(trunk: str) -> Scorers:
    """For the cues of the trunk of this name."""
    return msgspec.json.decode(WEIGHTS.read_bytes(), type=dict[str, Scorers])[trunk]
