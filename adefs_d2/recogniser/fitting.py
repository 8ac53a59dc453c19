"""Fits the head. Leaving out each example in turn chooses its features and calibrates it."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from adefs_d2.fewshot.classifiers.ridge import Ridge
from adefs_d2.modeling.query_head import MIXES, LinearScorer, QueryHead, mixed
from adefs_d2.recogniser.examples import ExampleSet

# What holds until there are examples to leave out; from DINOv2-S on COCO's development classes.
USUAL_SHARPNESS, SHARPNESS_DOUBT = 30.0, 0.5  # the softmax's scale, and the spread of its log
# A member's likeness, in shares of the way from that of two different classes to 1.
USUAL_LIKENESS, USUAL_SPREAD = 0.38, 0.18
USUAL_WEIGHT = 2  # in examples


def fit_head(examples: ExampleSet) -> QueryHead:
    classes = examples.classes
    testable = _has_classmate(classes)
    vectors = {
        mix: mixed(examples.pooled, examples.summaries, mix)
        for mix in _candidates(examples, testable)
    }
    left_out = {mix: leave_one_out_scores(vectors[mix], classes)[testable] for mix in vectors}
    targets = F.one_hot(classes)[testable]
    mix = min(vectors, key=lambda mix: float((left_out[mix] - targets).square().sum()))

    ridge = Ridge().fit(vectors[mix], classes)
    sharpness = _sharpness(left_out[mix], classes[testable])
    scorer = LinearScorer(ridge.centre, sharpness * ridge.weight, sharpness * ridge.bias)
    return QueryHead(mix, scorer, *_familiarity(vectors[mix], classes))


def left_out_guesses(examples: ExampleSet, mix: str) -> Tensor:
    """Each example's class when it is left out, or -1 if it has no classmate."""
    classes = examples.classes
    scores = leave_one_out_scores(mixed(examples.pooled, examples.summaries, mix), classes)
    return scores.argmax(dim=1).where(_has_classmate(classes), -1)


def leave_one_out_scores(vectors: Tensor, classes: Tensor) -> Tensor:
    """Each example's scores from `Ridge` fitted on the others, but for its share in the centre.

    The row of a class's only example means nothing.

    Ridge weighs classes equally, so the classmates of the example left out gain weight. The usual
    formula misses that, and with two examples a class it is far too gloomy.
    """
    total, counts = len(classes), torch.bincount(classes)
    ridge = Ridge(Ridge().penalty * total / (total - 1))  # the mean count falls too
    units = F.normalize(vectors - vectors.mean(dim=0), dim=1)
    gram = units @ units.T
    inverse = torch.cholesky_inverse(ridge.system(gram, classes))
    of_ones = inverse.sum(dim=1)
    inverse -= of_ones[:, None] * (of_ones / of_ones.sum())  # the bias is refitted as well
    scores = F.one_hot(classes).float()
    coefficients, relief = inverse @ scores, ridge.penalty * len(counts) / total
    for number in (counts > 1).nonzero()[:, 0]:
        rows = (classes == number).nonzero()[:, 0]
        # Woodbury's identity lowers the penalty of this class's rows by `relief`.
        block = inverse[rows[:, None], rows]
        change = torch.linalg.inv(torch.eye(len(rows)) - relief * block)
        diagonal = (change * block).sum(dim=1, keepdim=True)
        scores[rows] -= change @ coefficients[rows] / diagonal
    return scores


def _has_classmate(classes: Tensor) -> Tensor:
    return torch.bincount(classes)[classes] > 1


def _candidates(examples: ExampleSet, testable: Tensor) -> list[str]:
    if not examples.summaries.shape[1]:
        return ["pooled"]
    if 2 * testable.sum() >= len(testable):
        return list(MIXES)
    whole_images = sum(item.is_whole_image for item in examples.items)
    return ["summary" if 2 * whole_images > len(testable) else "pooled"]


def _sharpness(scores: Tensor, classes: Tensor) -> float:
    """The likeliest scale for left-out scores. The prior keeps it finite when all are right."""

    def cost(step: float) -> float:
        scale = USUAL_SHARPNESS * math.exp(step)
        misfit = F.cross_entropy(scale * scores, classes, reduction="sum")
        return float(misfit) + (step / SHARPNESS_DOUBT) ** 2 / 2

    return USUAL_SHARPNESS * math.exp(min((n / 10 for n in range(-40, 21)), key=cost))


def _familiarity(vectors: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """The prototypes, and the mean and spread of a left-out example's likeness to the nearest."""
    counts, gram = torch.bincount(classes), vectors @ vectors.T
    same = classes[:, None] == classes
    apart = float(gram[~same].mean())
    room = max(1 - apart, 1e-3)
    usual, spread = apart + USUAL_LIKENESS * room, USUAL_SPREAD * room
    pairs = gram[same.fill_diagonal_(False)]
    together = ((pairs.sum() + usual) / (len(pairs) + 1)).clamp(0, 1)

    def prototypes_of(sums: Tensor, counts: Tensor) -> Tensor:
        # At the length expected of a mean of that many, classes of any size compare fairly.
        return F.normalize(sums, dim=1) * (together + (1 - together) / counts[:, None]).sqrt()

    sums = F.one_hot(classes).float().T @ vectors
    prototypes = prototypes_of(sums, counts)
    testable = _has_classmate(classes)
    vectors, classes = vectors[testable], classes[testable]
    own = (vectors * prototypes_of(sums[classes] - vectors, counts[classes] - 1)).sum(dim=1)
    nearest = (vectors @ prototypes.T).scatter(1, classes[:, None], own[:, None]).amax(dim=1)
    weight = len(nearest) + USUAL_WEIGHT
    mean = (nearest.sum() + USUAL_WEIGHT * usual) / weight
    variance = ((nearest - mean).square().sum() + USUAL_WEIGHT * spread**2) / weight
    return prototypes, torch.stack([mean, variance.sqrt()])
