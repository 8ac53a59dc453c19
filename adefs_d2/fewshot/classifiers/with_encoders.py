"""Classifiers that use the further encoders' features, and the classes' names as a prior."""

from collections.abc import Iterator, Sequence

from torch import Tensor
from torch.nn import functional as F

from adefs_d2.fewshot.classifiers.base import Classifier, register_classifier
from adefs_d2.fewshot.classifiers.prior import weigh_prior
from adefs_d2.fewshot.classifiers.ridge import Ridge
from adefs_d2.fewshot.embeddings import Embeddings
from adefs_d2.modeling.query_head import LinearScorer, unit

# Of the prior's scores, the share that the ridge learns to undo. All of it would also undo what a
# name knows better than an odd example, and none would keep each name's bias.
CORRECTED_SHARE = 0.5


@register_classifier("joint_ridge")
class JointRidge(Ridge):
    """Ridge on all encoders' features side by side: the control of `names_ridge`."""

    penalties = (1.0,)
    uses_encoders = True

    def score_draws(
        self, embeddings: Embeddings, draws: Sequence[Tensor], labels: Tensor
    ) -> Iterator[Tensor]:
        return super().score_draws(embeddings.joined(), draws, labels)


@register_classifier("names_ridge")
class NamesRidge(JointRidge):
    """The same, plus the prior as far as the examples bear it out."""

    uses_names = True

    def score_draws(
        self, embeddings: Embeddings, draws: Sequence[Tensor], labels: Tensor
    ) -> Iterator[Tensor]:
        features, cosines = embeddings.joined(), embeddings.prior
        assert cosines is not None
        for rows in draws:
            prior, support = weigh_prior(cosines[rows], labels), features.support[rows]
            centre, slopes = support.mean(dim=0), prior.slopes(cosines[rows])
            units, targets = unit(support - centre), targets_beside(slopes, labels)
            coefficients, bias = self.regress(units @ units.T, labels, targets)
            scorer = LinearScorer(centre, coefficients.T @ units, bias)
            yield scorer(features.query) + prior.scores(cosines)


@register_classifier("zero_shot")
class ZeroShot(Classifier):
    """The names alone. Its rows have 0 shots, and every region is a query."""

    uses_encoders = uses_names = True
    uses_examples = False

    def score_draws(
        self, embeddings: Embeddings, draws: Sequence[Tensor], labels: Tensor
    ) -> Iterator[Tensor]:
        assert embeddings.prior is not None
        yield from [embeddings.prior] * len(draws)


def targets_beside(prior_scores: Tensor, labels: Tensor) -> Tensor:
    """What a ridge is fitted to, if the examples' (S, classes) `prior_scores` are added to it."""
    return F.one_hot(labels) - CORRECTED_SHARE * prior_scores
