"""The nearest class mean."""

from torch import Tensor

from adefs_d2.fewshot.classifiers.base import register_classifier
from adefs_d2.fewshot.classifiers.span import SpanClassifier, class_means


@register_classifier("prototype")
class Prototype(SpanClassifier):
    """It has no penalty to choose."""

    def solve(self, gram: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        means = class_means(labels)
        return means, -0.5 * (means * (gram @ means)).sum(dim=0)
