"""Linear classifiers on centred, unit-length features, fitted in the span of the support set.

With S examples of D features and S < D, the best weights are a combination of the examples. So a
fit needs only their S x S inner products, which all draws read from one shared matrix.
"""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from adefs_d2.fewshot.classifiers.base import Classifier
from adefs_d2.fewshot.embeddings import Embeddings
from adefs_d2.modeling.products import inner_products

TINY = 1e-12
MIN_SPREAD = 1e-3  # below it, centring the products would leave mostly rounding error


class LinearScorer(nn.Module):
    """scores = weight . unit(query - centre) + bias"""

    centre: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, centre: Tensor, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("centre", centre)
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias)

    def forward(self, queries: Tensor) -> Tensor:
        return F.linear(F.normalize(queries - self.centre, dim=1), self.weight, self.bias)


class SpanClassifier(Classifier):
    def solve(self, gram: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """From the unit examples' (S, S) products: their (S, classes) coefficients, and a bias."""
        raise NotImplementedError

    def fit(self, support: Tensor, labels: Tensor) -> LinearScorer:
        centre = support.mean(dim=0)
        units = F.normalize(support - centre, dim=1)
        coefficients, bias = self.solve(units @ units.T, labels)
        return LinearScorer(centre, coefficients.T @ units, bias)

    def score_draws(
        self, embeddings: Embeddings, draws: Sequence[Tensor], labels: Tensor
    ) -> Iterator[Tensor]:
        if not embeddings.worth_sharing(len(draws) * len(labels)) or embeddings.spread < MIN_SPREAD:
            yield from super().score_draws(embeddings, draws, labels)
            return
        # The same as `fit`, with the centring and scaling done on inner products.
        cross = embeddings.query.new_empty(len(labels), len(embeddings.query))
        for rows in draws:
            torch.index_select(embeddings.cross_products, 0, rows, out=cross)
            same = embeddings.support is embeddings.query
            products = cross if same else embeddings.support_products[rows]
            products = products.gather(1, rows.expand(len(rows), -1))
            with_centre = products.mean(dim=0)
            centre_square = with_centre.mean()
            centred = products.sub_(with_centre).sub_(with_centre[:, None] - centre_square)
            scales = centred.diagonal().clamp(min=TINY).rsqrt()
            coefficients, bias = self.solve(centred.mul_(scales).mul_(scales[:, None]), labels)
            coefficients = coefficients * scales[:, None]
            coefficients -= coefficients.mean(dim=0)
            squares = embeddings.query_squares - 2 * cross.mean(dim=0) + centre_square
            scores = inner_products(cross.T, coefficients.T).sub_(with_centre @ coefficients)
            yield scores.mul_(squares.clamp(min=TINY).rsqrt()[:, None]).add_(bias)


def class_means(labels: Tensor) -> Tensor:
    """(S, classes) coefficients that average each class's examples."""
    members = F.one_hot(labels).float()
    return members / members.sum(dim=0)


def minimise(objective: Callable[[], Tensor], parameters: list[Tensor]) -> None:
    """L-BFGS, to a largest gradient of 1e-5 on an objective that is a mean over examples."""
    optimiser = torch.optim.LBFGS(
        [parameter.requires_grad_() for parameter in parameters],
        max_iter=200,
        history_size=10,
        tolerance_grad=1e-5,
        tolerance_change=1e-7,
        line_search_fn="strong_wolfe",
    )

    def closure() -> Tensor:
        optimiser.zero_grad()
        value = objective()
        value.backward()
        return value

    optimiser.step(closure)
    for parameter in parameters:
        parameter.requires_grad_(False)
