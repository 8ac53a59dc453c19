"""Cosine classifier. The weights start at the class means, and the penalty holds them near."""

from torch import Tensor
from torch.nn import functional as F

from adefs_d2.fewshot.classifiers.base import register_classifier
from adefs_d2.fewshot.classifiers.span import SpanClassifier, class_means, minimise, span_basis

SCALE = 10.0


@register_classifier("cosine")
class Cosine(SpanClassifier):
    penalties = (1.0, 10.0, 0.1)

    def solve(self, gram: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        examples, to_coefficients = span_basis(gram)
        start = F.normalize(examples.T @ class_means(labels), dim=0)
        weights = start.clone()

        def objective() -> Tensor:
            loss = F.cross_entropy(SCALE * examples @ F.normalize(weights, dim=0), labels)
            return loss + self.penalty / (2 * len(gram)) * (weights - start).square().sum()

        minimise(objective, [weights])
        return SCALE * to_coefficients(F.normalize(weights, dim=0)), gram.new_zeros(start.shape[1])
