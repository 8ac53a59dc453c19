"""Multinomial logistic regression: scikit-learn's objective, with C = 1 / penalty."""

import torch
from torch import Tensor
from torch.nn import functional as F

from adefs_d2.fewshot.classifiers.base import register_classifier
from adefs_d2.fewshot.classifiers.span import SpanClassifier, minimise


@register_classifier("linear")
class Linear(SpanClassifier):
    """Fitted to its optimum by L-BFGS."""

    penalties = (0.1, 1.0, 0.01)

    def solve(self, gram: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        examples = _in_span(gram)
        weights = gram.new_zeros(len(gram), int(labels.max()) + 1)
        bias = gram.new_zeros(weights.shape[1])

        def objective() -> Tensor:
            loss = F.cross_entropy(torch.addmm(bias, examples, weights), labels)
            return loss + self.penalty / (2 * len(gram)) * weights.square().sum()

        minimise(objective, [weights, bias])
        return torch.linalg.solve_triangular(examples.T, weights, upper=True), bias


def _in_span(gram: Tensor) -> Tensor:
    """The examples in an orthonormal basis of their span: the Cholesky factor."""
    # Centred examples are linearly dependent, so their products alone have no factorisation.
    jitter = torch.eye(len(gram), device=gram.device)
    for size in (1e-4, 1e-2, 1.0):
        factor, failed = torch.linalg.cholesky_ex(gram + size * jitter)
        if not failed:
            break
    return factor
