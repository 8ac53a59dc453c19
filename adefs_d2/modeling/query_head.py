"""From a region's vectors to its probabilities among new classes, and its familiarity.

A softmax only says which class is nearest, so an image of none of them can still score 99%.
Familiarity answers the other question: it estimates the share of true members of the classes
that would lie further from every class than this region does.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from adefs_d2.common.errors import UserError
from adefs_d2.modeling.name_prior import NamePrior

# Whether the pooled vector and the summary take part. The whole image's summary wins on
# object-centred photographs, and pooling on objects in scenes.
MIXES = {"pooled": (True, False), "summary": (False, True), "both": (True, True)}
NEVER = -1e4  # the bias of a class that had too few regions to be fitted


def unit(vectors: Tensor) -> Tensor:
    """Rows of length 1. Unlike `normalize`, it neither overflows nor underflows."""
    largest = vectors.abs().amax(dim=-1, keepdim=True).clamp(min=torch.finfo(vectors.dtype).tiny)
    return F.normalize(vectors / largest, dim=-1)


def mixed(pooled: Tensor, summaries: Tensor, mix: str) -> Tensor:
    """Unit vectors, in which each part weighs the same."""
    parts = [part for part, used in zip((pooled, summaries), MIXES[mix], strict=True) if used]
    return torch.cat([F.normalize(part, dim=1) for part in parts], dim=1) / len(parts) ** 0.5


class LinearScorer(nn.Module):
    """scores = weight . unit(query - centre) + bias"""

    centre: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, centre: Tensor, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("centre", centre)
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias)

    def forward(self, queries: Tensor) -> Tensor:
        return F.linear(unit(queries - self.centre), self.weight, self.bias)


class Familiarity(nn.Module):
    """The normal distribution's share below the best of the classes' standard scores.

    Args:
        mix: the one of `MIXES` that it reads.
        weight: (classes, D), and `bias` (classes,), as `fit_familiarity` gives them.
    """

    weight: Tensor
    bias: Tensor

    def __init__(self, mix: str, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.mix = mix
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias)

    def forward(self, pooled: Tensor, summaries: Tensor) -> Tensor:
        scores = F.linear(mixed(pooled, summaries, self.mix), self.weight, self.bias)
        return (1 + torch.erf(scores.amax(dim=1) / 2**0.5)) / 2


class QueryHead(nn.Module):
    """The classifier of a recogniser, or of a fine-tuned checkpoint.

    Args:
        mix: one of `MIXES`, or None for the pooled vector as it is.
        familiarity: without it, everything is familiar.
        prior: what the classes' names add. It may bring further classes, which come last.
    """

    def __init__(
        self,
        mix: str | None,
        scorer: LinearScorer,
        familiarity: Familiarity | None = None,
        prior: NamePrior | None = None,
    ) -> None:
        super().__init__()
        self.mix, self.scorer, self.familiarity, self.prior = mix, scorer, familiarity, prior

    @classmethod
    def blank(
        cls, mix: str, familiarity_mix: str, widths: tuple[int, int], classes: int, encoded: int = 0
    ) -> "QueryHead":
        """With the shapes that stored weights must have."""

        def zeros(mix: str) -> tuple[Tensor, Tensor]:
            width = sum(width * used for width, used in zip(widths, MIXES[mix], strict=True))
            return torch.zeros(classes, width), torch.zeros(classes)

        weight, bias = zeros(mix)
        weight = F.pad(weight, (0, encoded))
        scorer = LinearScorer(torch.zeros(weight.shape[1]), weight, bias)
        return cls(mix, scorer, Familiarity(familiarity_mix, *zeros(familiarity_mix)))

    def forward(
        self, pooled: Tensor, summaries: Tensor, encoded: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """(N, classes) probabilities and (N,) familiarities. `encoded` is from further encoders."""
        vectors = mixed(pooled, summaries, self.mix) if self.mix else pooled
        logits = self.scorer(vectors if encoded is None else torch.cat([vectors, encoded], dim=1))
        if self.familiarity is None:
            familiarity = torch.ones_like(pooled[:, 0])
        else:
            familiarity = self.familiarity(pooled, summaries)
        if self.prior is None:
            return logits.softmax(dim=1), familiarity
        return self.prior(logits, familiarity, encoded)


@dataclass(frozen=True)
class NovelClasses:
    """What the ROI heads predict in place of the base classes. It is not among their weights."""

    names: list[str]
    head: QueryHead


class _Finetuned(msgspec.Struct):
    class_names: list[str]
    state: dict
    familiarity: dict = {}  # absent from files of release 0.1.0
    split_names: list[str] = []  # all of the split's classes, if some could not be fitted
    places: list[int] = []  # of the fitted ones among them


def finetuned_classes(checkpoint: Mapping[str, Any], path: object) -> NovelClasses | None:
    """The classifier that `adefs fewshot` added to a checkpoint's content, if it has one."""
    if "novel_classifier" not in checkpoint:
        return None
    try:
        stored = msgspec.convert(checkpoint["novel_classifier"], _Finetuned)
        centre, weight, bias = (stored.state[key] for key in ("centre", "weight", "bias"))
        # Classes keep the numbers that the registered dataset gives them.
        names = stored.split_names or stored.class_names
        places = stored.places or list(range(len(names)))
        scorer = LinearScorer(
            centre, torch.zeros(len(names), len(centre)), torch.full((len(names),), NEVER)
        )
        scorer.weight[places], scorer.bias[places] = weight, bias
        familiarity = None
        if state := stored.familiarity:
            familiarity = Familiarity("pooled", state["weight"], state["bias"])
            familiarity(centre[None], centre[None])  # fails here if its shapes are wrong
    except (msgspec.ValidationError, KeyError, IndexError, RuntimeError, TypeError) as error:
        raise UserError(f"{path} is damaged: its novel_classifier ({error!r}).") from error
    return NovelClasses(names, QueryHead(None, scorer, familiarity))
