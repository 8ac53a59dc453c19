"""Cosine classifier. The weights start at the class means, and the penalty holds them near."""

import torch
from torch import Tensor
from torch.nn import functional as F

from adefs_d2.fewshot.classifiers.base import register_classifier
from adefs_d2.fewshot.classifiers.span import SpanClassifier, class_means, minimise

SCALE, NEGLIGIBLE = 10.0, 1e-3


@register_classifier("cosine")
class Cosine(SpanClassifier):
    """Logits are SCALE times the cosine with each class's weights."""

    penalties = (1.0, 10.0, 0.1)

    def solve(self, gram: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        # A basis of exactly the examples' span: a weight could hide its length in any other axis.
        squares, axes = torch.linalg.eigh(gram)
        rank = max(1, int((squares > NEGLIGIBLE).sum()))
        lengths, axes = squares[-rank:].clamp(min=NEGLIGIBLE).sqrt(), axes[:, -rank:]
        examples = axes * lengths
        start = F.normalize(examples.T @ class_means(labels), dim=0)
        weights = start.clone()

        def directions() -> Tensor:
            return F.normalize(weights, dim=0, eps=NEGLIGIBLE)  # a class's mean may be zero

        def objective() -> Tensor:
            loss = F.cross_entropy(SCALE * examples @ directions(), labels)
            return loss + self.penalty / (2 * len(gram)) * (weights - start).square().sum()

        minimise(objective, [weights])
        return SCALE * (axes / lengths) @ directions(), gram.new_zeros(start.shape[1])
