"""Linear classifiers on centred, unit-length features, fitted in the span of the support set.

With S examples of D features and S < D, the best weights are a combination of the examples. So a
fit needs only their S x S inner products, which all draws read from one shared matrix.
"""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from adefs_d2.common.errors import UserError
from adefs_d2.fewshot.classifiers.base import Classifier
from adefs_d2.fewshot.embeddings import MIN_SPREAD, Embeddings
from adefs_d2.modeling.products import inner_products
from adefs_d2.modeling.query_head import LinearScorer, unit


class SpanClassifier(Classifier):
    """A subclass writes only `solve`."""

    def solve(self, gram: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """From the unit examples' (S, S) products: their (S, classes) coefficients, and a bias."""
        raise NotImplementedError

    def fit(self, support: Tensor, labels: Tensor) -> LinearScorer:
        centre = (support / len(support)).sum(dim=0)  # a plain sum could overflow
        if not (support - centre).isfinite().all():
            raise UserError("The features are not finite: the model's training diverged.")
        units = unit(support - centre)
        coefficients, bias = self.solve(units @ units.T, labels)
        return LinearScorer(centre, coefficients.T @ units, bias)

    def score_draws(
        self, embeddings: Embeddings, draws: Sequence[Tensor], labels: Tensor
    ) -> Iterator[Tensor]:
        if (
            not embeddings.worth_sharing(len(draws) * len(labels))
            or not embeddings.has_precise_products
        ):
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
            squares = embeddings.query_squares - 2 * cross.mean(dim=0) + centre_square
            if torch.cat([centred.diagonal(), squares]).min() <= MIN_SPREAD / 10 * centre_square:
                yield from super().score_draws(embeddings, [rows], labels)  # a row is the centre
                continue
            scales = centred.diagonal().rsqrt()
            coefficients, bias = self.solve(centred.mul_(scales).mul_(scales[:, None]), labels)
            coefficients = coefficients * scales[:, None]
            coefficients -= coefficients.mean(dim=0)
            scores = inner_products(cross.T, coefficients.T).sub_(with_centre @ coefficients)
            yield scores.mul_(squares.rsqrt()[:, None]).add_(bias)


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
