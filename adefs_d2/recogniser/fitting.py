"""Fits the head. Leaving out each example in turn chooses its features and calibrates it.

Near copies are merged first, so they count as one example in every estimate.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional as F

from adefs_d2.fewshot.classifiers.prior import weigh_prior
from adefs_d2.fewshot.classifiers.ridge import Ridge
from adefs_d2.fewshot.classifiers.with_encoders import targets_beside
from adefs_d2.fewshot.familiarity import MAX_CLASS_WEIGHT, Likenesses, fit_familiarity
from adefs_d2.fewshot.near_copies import group_classes, group_means, merge
from adefs_d2.modeling.name_prior import NamePrior
from adefs_d2.modeling.query_head import MIXES, Familiarity, LinearScorer, QueryHead, mixed
from adefs_d2.recogniser.examples import ExampleSet

# From DINOv2-S on development classes and photos.
PENALTY = 0.5
USUAL_SHARPNESS, SHARPNESS_DOUBT = 18.0, 0.5  # the softmax's scale, and the spread of its log
CLEARLY_LESS = 0.9  # of the usual features' error; a smaller gain is mostly chance
HEAD_START, HEAD_START_AMONG_FEW = 0.2, 1.3

VECTORS = {"pooled": "pooled", "summary": "summaries"}  # the tensor of each mix of one part
Unrelated = Mapping[str, Tensor]  # by tensor's name, the mean unit vector of unrelated pictures


class DistinctExamples:
    """One example for each group of near copies. `groups` gives each example's.

    `names` has the vector of each class's name, and then of any classes without examples.
    """

    def __init__(
        self, examples: ExampleSet, unrelated: Unrelated, names: Tensor | None = None
    ) -> None:
        pooled, summaries = examples.tensors["pooled"], examples.tensors["summaries"]
        whole_images = sum(item.box is None for item in examples.items)
        self.has_summaries = summaries.shape[1] > 0
        is_whole = self.has_summaries and 2 * whole_images > len(examples.items)
        self.usual_mix = "summary" if is_whole else "pooled"
        name = VECTORS[self.usual_mix]
        self.likenesses = Likenesses.of(
            examples.tensors[name], examples.classes, unrelated.get(name)
        )
        self.groups = self.likenesses.near_copies()
        self.classes = group_classes(examples.classes, self.groups)
        counts = torch.bincount(self.classes)
        # Left out, a class's only example cannot be right, and one of the only class not wrong.
        self.testable = (counts[self.classes] > 1) & (len(counts) > 1)
        self._vectors = merge(pooled, self.groups), merge(summaries, self.groups)
        self._encoded = group_means(examples.tensors.get("encoded", pooled[:, :0]), self.groups)
        # Without names, vectors of no width give cosines of 0, which add nothing.
        self._names = torch.zeros(len(counts), 0) if names is None else names
        cosines = self._encoded[:, : self._names.shape[1]] @ self._names[: len(counts)].T
        self.prior = weigh_prior(cosines, self.classes)
        self._prior_scores = self.prior.scores(cosines)
        self.targets = targets_beside(self.prior.slopes(cosines), self.classes)

    def centred(self, mix: str) -> tuple[Tensor, Tensor]:
        """The mean of the classes' means, and the examples as unit vectors from there."""
        vectors = torch.cat([mixed(*self._vectors, mix), self._encoded], dim=1)
        centre = group_means(vectors, self.classes).mean(dim=0)
        return centre, F.normalize(vectors - centre, dim=1)

    def left_out_scores(self, mix: str) -> Tensor:
        """(testable examples, classes)"""
        if not self.testable.any():
            return torch.zeros(0, int(self.classes.max()) + 1)
        units = self.centred(mix)[1]
        scores = leave_one_out_scores(units, self.classes, self.targets) + self._prior_scores
        return (scores + head_starts(units, self.classes))[self.testable]

    def name_prior(self, sharpness: float) -> NamePrior:
        """For logits that are `sharpness` times the ridge's scores."""
        trust, (_, width) = self.prior.trust, self._names.shape
        slopes = sharpness * self.prior.slopes(self._names[: len(trust)].T).T
        means = group_means(self._encoded[:, :width], self.classes)
        return NamePrior.fitted(slopes, self._names, trust, means)


def fit_head(examples: ExampleSet, unrelated: Unrelated, names: Tensor | None = None) -> QueryHead:
    """A ridge classifier on the features that suit the examples, and their familiarity.

    With the vectors of the classes' `names`, it has a prior too.
    """
    distinct = DistinctExamples(examples, unrelated, names)
    classes, usual = distinct.classes, distinct.usual_mix
    tested = classes[distinct.testable]
    can_choose = distinct.has_summaries and 2 * len(tested.unique()) > len(examples.labels)
    left_out = {mix: distinct.left_out_scores(mix) for mix in (MIXES if can_choose else [usual])}
    targets = F.one_hot(tested, len(examples.labels))

    def error(mix: str) -> float:
        misses = (left_out[mix] - targets).square().sum(dim=1) / torch.bincount(classes)[tested]
        return float(misses.sum()) * (CLEARLY_LESS if mix == usual else 1)

    mix = min(left_out, key=error)
    centre, units = distinct.centred(mix)
    coefficients, bias = Ridge(PENALTY).regress(units @ units.T, classes, distinct.targets)
    bias = bias + head_starts(units, classes)
    sharpness = _sharpness(left_out[mix], tested)
    scorer = LinearScorer(centre, sharpness * coefficients.T @ units, sharpness * bias)
    familiarity = Familiarity(usual, *fit_familiarity(distinct.likenesses, examples.photos))
    prior = None if names is None else distinct.name_prior(sharpness)
    return QueryHead(mix, scorer, familiarity, prior)


def head_starts(units: Tensor, classes: Tensor) -> Tensor:
    """What each class gains in score, in inverse proportion to its number of examples.

    New members share only part of an example's direction, so they fall short of its score, and a
    well-known class would take them. The shortfall is the examples' variance within a class. It
    counts for more among few classes, where each example also pulls the centre its own way.
    """
    counts = torch.bincount(classes)
    pairs = (counts * group_means(units, classes).square().sum(dim=1) - 1) / (counts - 1).clamp(1)
    weights = (counts - 1).clamp(max=MAX_CLASS_WEIGHT).float()
    variance = 1 - float(weights @ pairs / weights.sum().clamp(min=1))
    return min(variance, 1) * (HEAD_START + HEAD_START_AMONG_FEW / len(counts)) / counts


def leave_one_out_scores(units: Tensor, classes: Tensor, targets: Tensor | None = None) -> Tensor:
    """Each example's scores from `Ridge` fitted on the other unit vectors, by default one-hot.

    The row of a class's only example means nothing.

    Ridge weighs classes equally, so the classmates of the example left out gain weight. The usual
    formula misses that, and with two examples a class it is far too gloomy.
    """
    total, counts = len(classes), torch.bincount(classes)
    ridge = Ridge(PENALTY * total / (total - 1))  # the mean count falls too
    inverse = torch.cholesky_inverse(ridge.system(units @ units.T, classes))
    of_ones = inverse.sum(dim=1)
    inverse -= of_ones[:, None] * (of_ones / of_ones.sum())  # the bias is refitted as well
    scores = F.one_hot(classes).float() if targets is None else targets.clone()
    coefficients, relief = inverse @ scores, ridge.penalty * len(counts) / total
    for number in (counts > 1).nonzero()[:, 0]:
        rows = (classes == number).nonzero()[:, 0]
        # Woodbury's identity lowers the penalty of this class's rows by `relief`.
        block = inverse[rows[:, None], rows]
        change = torch.linalg.inv(torch.eye(len(rows)) - relief * block)
        diagonal = (change * block).sum(dim=1, keepdim=True)
        scores[rows] -= change @ coefficients[rows] / diagonal
    return scores


def _sharpness(scores: Tensor, classes: Tensor) -> float:
    """The likeliest scale for left-out scores. The prior keeps it finite when all are right."""

    def cost(step: float) -> float:
        scale = USUAL_SHARPNESS * math.exp(step)
        misfit = F.cross_entropy(scale * scores, classes, reduction="sum")
        return float(misfit) + (step / SHARPNESS_DOUBT) ** 2 / 2

    return USUAL_SHARPNESS * math.exp(min((n / 10 for n in range(-40, 21)), key=cost))
