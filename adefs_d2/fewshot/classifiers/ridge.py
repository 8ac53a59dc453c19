"""Ridge regression onto one-hot labels, in closed form. Each class weighs the same."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from adefs_d2.fewshot.classifiers.base import register_classifier
from adefs_d2.fewshot.classifiers.span import SpanClassifier


@register_classifier("ridge")
class Ridge(SpanClassifier):
    """The fastest classifier, and the recogniser's."""

    penalties: ClassVar[tuple[float, ...]] = (1.0, 0.3, 3.0)

    def system(self, gram: Tensor, labels: Tensor) -> Tensor:
        """The Cholesky factor of the products plus the penalty."""
        counts = torch.bincount(labels).to(gram.dtype)
        penalties = self.penalty * counts[labels] / counts.mean()
        return torch.linalg.cholesky(gram.diagonal_scatter(gram.diagonal() + penalties))

    def solve(self, gram: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return self.regress(gram, labels, F.one_hot(labels))

    def regress(self, gram: Tensor, labels: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """As `solve`, for any (S, classes) targets."""
        # The column of ones solves for the bias, which is not penalised.
        targets = F.pad(targets, (0, 1), value=1).to(gram.dtype)
        solved = torch.cholesky_solve(targets, self.system(gram, labels))
        coefficients, of_ones = solved[:, :-1], solved[:, -1:]
        bias = coefficients.sum(dim=0) / of_ones.sum()
        return coefficients - of_ones * bias, bias
