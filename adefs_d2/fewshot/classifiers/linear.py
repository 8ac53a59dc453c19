"""Multinomial logistic regression: scikit-learn's objective, with C = 1 / penalty."""

import torch
from torch import Tensor
from torch.nn import functional as F

from adefs_d2.fewshot.classifiers.base import register_classifier
from adefs_d2.fewshot.classifiers.span import SpanClassifier, minimise, span_basis


@register_classifier("linear")
class Linear(SpanClassifier):
    penalties = (0.1, 1.0, 0.01)

    def solve(self, gram: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        examples, to_coefficients = span_basis(gram)
        weights = gram.new_zeros(len(gram), int(labels.max()) + 1)
        bias = gram.new_zeros(weights.shape[1])

        def objective() -> Tensor:
            loss = F.cross_entropy(torch.addmm(bias, examples, weights), labels)
            return loss + self.penalty / (2 * len(gram)) * weights.square().sum()

        minimise(objective, [weights, bias])
        return to_coefficients(weights), bias
