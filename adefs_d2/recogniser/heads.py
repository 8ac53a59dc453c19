"""From a box's two vectors to its class probabilities and its familiarity.

A softmax only says which class is nearest, so an image of none of them can still score 99%.
Familiarity answers the other question: it estimates the share of true members of the classes
that would lie further from every class than this box does.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from adefs_d2.fewshot.classifiers.span import LinearScorer

# Whether the pooled vector and the summary take part. The whole image's summary wins on
# object-centred photographs, and pooling on objects in scenes.
MIXES = {"pooled": (True, False), "summary": (False, True), "both": (True, True)}


def mixed(pooled: Tensor, summaries: Tensor, mix: str) -> Tensor:
    """Unit vectors, in which each part weighs the same."""
    parts = [part for part, used in zip((pooled, summaries), MIXES[mix], strict=True) if used]
    return torch.cat([F.normalize(part, dim=1) for part in parts], dim=1) / len(parts) ** 0.5


class TaughtHead(nn.Module):
    prototypes: Tensor  # (classes, D)
    likeness: Tensor  # the mean and spread of a true member's likeness to its nearest prototype

    def __init__(
        self, mix: str, scorer: LinearScorer, prototypes: Tensor, likeness: Tensor
    ) -> None:
        super().__init__()
        self.mix, self.scorer = mix, scorer
        self.register_buffer("prototypes", prototypes)
        self.register_buffer("likeness", likeness)

    @classmethod
    def blank(cls, mix: str, widths: tuple[int, int], classes: int) -> "TaughtHead":
        """With the shapes that stored weights must have."""
        width = sum(width * used for width, used in zip(widths, MIXES[mix], strict=True))
        scorer = blank_scorer(width, classes)
        return cls(mix, scorer, torch.zeros(classes, width), torch.zeros(2))

    def forward(self, pooled: Tensor, summaries: Tensor) -> tuple[Tensor, Tensor]:
        """(N, classes) probabilities and (N,) familiarities."""
        vectors = mixed(pooled, summaries, self.mix)
        deviations = ((vectors @ self.prototypes.T).amax(dim=1) - self.likeness[0]) / self.likeness[
            1
        ]
        return self.scorer(vectors).softmax(dim=1), (1 + torch.erf(deviations / 2**0.5)) / 2


class FinetunedHead(nn.Module):
    """The classifier of `adefs fewshot`. It kept no examples, so everything is familiar."""

    def __init__(self, scorer: LinearScorer) -> None:
        super().__init__()
        self.scorer = scorer

    def forward(self, pooled: Tensor, summaries: Tensor) -> tuple[Tensor, Tensor]:
        return self.scorer(pooled).softmax(dim=1), torch.ones_like(pooled[:, 0])


def blank_scorer(width: int, classes: int) -> LinearScorer:
    return LinearScorer(torch.zeros(width), torch.zeros(classes, width), torch.zeros(classes))
