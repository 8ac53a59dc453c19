"""What the classes' names say about a region, and how far the examples bear each name out.

A name needs no fitting, so every example tests it, even a class's only one. docs/names.md has the
method, and how its constants were chosen.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from adefs_d2.fewshot.classifiers.span import class_means
from adefs_d2.modeling.encoders.siglip import embed_texts
from adefs_d2.modeling.name_prior import with_borrowed

WEIGHT = 5.0  # of a fully trusted name's cosine, beside a ridge classifier's scores
MARGIN = 0.06  # by which a class's cosine with a fitting name passes that with other names
NOISE = 0.02  # the spread of that cosine between classes, and again between their examples
FITTING_SHARES = {0.0: 0.55, 0.5: 0.1, 0.8: 0.15, 0.95: 0.2}  # of the names, and how usual that is
MISPLACED = 0.3  # of the names that do not fit, the share that fits another class
DOUBTED, BELIEVED = 0.3, 0.8  # the chances of fitting between which trust rises from 0 to 1


def phrases_of(name: str) -> list[str]:
    """The synonyms in a class's name, without a leading number such as CUB's `001.`."""
    words = re.sub(r"^\d+\.(?=[^\W\d])", "", name).replace("_", " ")
    return [phrase.strip() for phrase in words.split(",") if phrase.strip()] or [name]


def embed_classes(model: str, phrases: Sequence[Sequence[str]]) -> Tensor:
    """(classes, width): the direction of the mean of each class's phrases, by SigLIP `model`."""
    vectors = embed_texts(model, [phrase for own in phrases for phrase in own])
    means = [own.mean(dim=0) for own in vectors.split([len(own) for own in phrases])]
    return F.normalize(torch.stack(means), dim=1)


@dataclass(frozen=True)
class WeighedPrior:
    """Turns (N, classes) cosines with the names into scores to add to a classifier's."""

    trust: Tensor  # (classes,) from 0 to 1

    def slopes(self, cosines: Tensor) -> Tensor:
        """What each class's own name says. It is linear in the cosines."""
        return WEIGHT * self.trust * (cosines - cosines.mean(dim=1, keepdim=True))

    def scores(self, cosines: Tensor) -> Tensor:
        """The slopes, with what the classes whose names are not trusted borrow."""
        return with_borrowed(self.slopes(cosines), self.trust)


def weigh_prior(cosines: Tensor, labels: Tensor) -> WeighedPrior:
    """From the examples' (S, classes) cosines with the names, and their classes."""
    count = cosines.shape[1]
    if count < 2:
        return WeighedPrior(cosines.new_zeros(count))
    # Rows are classes, and columns names. Some of either are close to everything.
    means = class_means(labels).T @ cosines
    means = means - means.mean(dim=0) - means.mean(dim=1, keepdim=True) + means.mean()
    variances = NOISE**2 * (1 + 1 / torch.bincount(labels))
    # The log-likelihood ratio that a name fits a class, against its saying nothing about it.
    centred_margin = MARGIN * (count - 1) / count
    evidence = MARGIN / variances[:, None] * (means - centred_margin / 2)
    for_others = evidence.diagonal_scatter(means.new_full((count,), -math.inf)).logsumexp(dim=0)
    against = torch.logaddexp(
        for_others + math.log(MISPLACED / (count - 1)), means.new_tensor(1 - MISPLACED).log()
    )

    # The names vouch for each other: where most fit, one poor example does not sink its class's.
    shares, usual = means.new_tensor(list(FITTING_SHARES.items())).T[:, :, None]
    fits = shares.log() + evidence.diagonal()
    either = torch.logaddexp(fits, (1 - shares).log() + against)
    belief = (usual.log() + either.sum(dim=1, keepdim=True)).softmax(dim=0)
    chances = (belief * (fits - either).exp()).sum(dim=0)
    return WeighedPrior(((chances - DOUBTED) / (BELIEVED - DOUBTED)).clamp(0, 1))
