"""Learns from a few examples how alike a class's true members are, to tell them from strangers.

A query's likeness to a class is its product with the class's prototype. Members' likenesses are
taken to be normal, with a mean and a spread for each class. Both start from what is usual, and
move as far as the class's examples, each left out in turn, give reason to.
"""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from adefs_d2.fewshot.near_copies import group_alike, group_classes, group_means, merge
from adefs_d2.modeling.query_head import unit

# Chosen with DINOv2-S on development classes and photos. Distances and likenesses are shares of
# the way from that of different classes to that of identical pictures, so they suit other trunks.
COPY_RADIUS, CLIP_RADIUS = 0.12, 0.2
USUAL_LIKENESS, GAIN_PER_LOG_CLASS = 0.35, 0.015  # the nearest of more classes is nearer
USUAL_SPREAD = 0.18  # around a single example
LASTING_VARIANCE = 0.57  # the share of it that remains around the mean of many examples
USUAL_WEIGHT, POOL_WEIGHT, MAX_CLASS_WEIGHT = 10, 6, 20  # in examples


@dataclass(frozen=True)
class Likenesses:
    """The examples as (N, D) unit vectors, with the scale on which their cosines are read."""

    units: Tensor
    classes: Tensor
    apart: float  # the mean cosine of two classes, each weighing the same
    unrelated: float  # the examples' mean cosine with pictures of nothing that was taught

    @classmethod
    def of(cls, vectors: Tensor, classes: Tensor, unrelated: Tensor | None = None) -> Self:
        """`unrelated` is the mean unit vector of such pictures. Only a single class needs it."""
        units = unit(vectors)
        means = group_means(units, classes)
        count = len(means)
        pairs = means.sum(dim=0).square().sum() - means.square().sum()
        apart = float(pairs) / max(count * (count - 1), 1)
        floor = apart if unrelated is None else float(means.mean(dim=0) @ unrelated)
        return cls(units, classes, max(apart, floor), floor)

    def near_copies(self) -> Tensor:
        """A group number for each example, which it shares with its near copies."""
        return group_alike(self.units, self.classes, COPY_RADIUS * self._room, chain=False)

    def sightings(self, photos: Tensor | None) -> Tensor:
        """Wider groups: a whole clip, or the boxes of one photo, show little of a class's range."""
        radius = CLIP_RADIUS * self._room
        return group_alike(self.units, self.classes, radius, chain=True, photos=photos)

    @property
    def baseline(self) -> float:
        """The likeness to expect of a stranger. Two or three classes may be alike by chance."""
        trust = max(1 - 2 / (int(self.classes.max()) + 1) ** 2, 0)
        return min(self.unrelated + trust * (self.apart - self.unrelated), 1 - 1e-4)

    @property
    def _room(self) -> float:
        return max(1 - self.apart, 1e-4)


def fit_familiarity(likenesses: Likenesses, photos: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """A (classes, D) weight and a (classes,) bias that give a unit query's standard scores.

    `photos` numbers each example's photo. A class seen once gets the usual mean and spread,
    whatever the other classes have shown.
    """
    sightings = likenesses.sightings(photos)
    units = merge(likenesses.units, sightings)
    classes, baseline = group_classes(likenesses.classes, sightings), likenesses.baseline
    room, counts = 1 - baseline, torch.bincount(classes)
    usual = baseline + room * (USUAL_LIKENESS + GAIN_PER_LOG_CLASS * math.log(len(counts)))

    def prototypes_of(sums: Tensor, counts: Tensor) -> Tensor:
        # At the length expected of a mean of that many, classes of any size compare fairly.
        together = max(baseline + room * USUAL_LIKENESS, 0)
        return F.normalize(sums, dim=1) * (together + (1 - together) / counts[:, None]).sqrt()

    sums = group_means(units, classes) * counts[:, None]
    prototypes = prototypes_of(sums, counts)
    without_self = prototypes_of(sums[classes] - units, (counts[classes] - 1).clamp(min=1))
    own = (units * without_self).sum(dim=1, keepdim=True)
    left_out = (units @ prototypes.T).scatter(1, classes[:, None], own).amax(dim=1, keepdim=True)

    tested = counts * (counts > 1)
    weights = tested / (1 + tested / MAX_CLASS_WEIGHT)  # so that no large class speaks for all

    def pooled(prior: float | Tensor, by_class: Tensor) -> Tensor:
        return (USUAL_WEIGHT * prior + weights @ by_class) / (USUAL_WEIGHT + weights.sum())

    observed = group_means(left_out, classes)[:, 0]
    means = (POOL_WEIGHT * pooled(usual, observed) + tested * observed) / (POOL_WEIGHT + tested)
    means = means.where(counts > 1, usual)
    misses = group_means((left_out - means[classes, None]).square(), classes)[:, 0]
    shares = LASTING_VARIANCE + (1 - LASTING_VARIANCE) / counts
    usual_variances = (room * USUAL_SPREAD) ** 2 * shares
    spreads = pooled(usual_variances, misses).where(counts > 1, usual_variances).sqrt()
    return prototypes / spreads[:, None], -means / spreads
