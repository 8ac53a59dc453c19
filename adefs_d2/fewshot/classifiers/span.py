"""Linear classifiers on centred, unit-length features, fitted in the span of the support set.

With S examples of D features and S < D, the best weights are a combination of the examples. So a
fit needs only their S x S inner products, which many draws read from one shared matrix.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from adefs_d2.common.errors import UserError
from adefs_d2.fewshot.classifiers.base import Classifier
from adefs_d2.fewshot.embeddings import MIN_SPREAD, Embeddings
from adefs_d2.modeling.products import inner_products
from adefs_d2.modeling.query_head import LinearScorer, unit

# From (S, K) combinations of the examples to their (N, K) products with the queries.
WithQueries = Callable[[Tensor], Tensor]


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
        if not embeddings.has_precise_products:
            yield from super().score_draws(embeddings, draws, labels)
            return
        is_shared = embeddings.worth_sharing(len(draws) * len(labels))
        products = (_shared_products if is_shared else _own_products)(embeddings, draws)
        for rows, (within, with_queries) in zip(draws, products, strict=True):
            scores = self._from_products(within, with_queries, embeddings.query_squares, labels)
            if scores is None:
                scores = self.fit(embeddings.support[rows], labels)(embeddings.query)
            yield scores

    def _from_products(
        self, within: Tensor, with_queries: WithQueries, query_squares: Tensor, labels: Tensor
    ) -> Tensor | None:
        """As `fit`, but centred and scaled on inner products. None if a row is the centre."""
        with_centre = within.mean(dim=0)
        centre_square = with_centre.mean()
        least_square = MIN_SPREAD / 10 * centre_square
        centred = within.sub_(with_centre).sub_(with_centre[:, None] - centre_square)
        if centred.diagonal().min() <= least_square:
            return None
        scales = centred.diagonal().rsqrt()
        coefficients, bias = self.solve(centred.mul_(scales).mul_(scales[:, None]), labels)
        coefficients = coefficients * scales[:, None]
        coefficients -= coefficients.mean(dim=0)
        # The centre is one more combination of the examples, so one pass over the queries serves.
        products = with_queries(F.pad(coefficients, (0, 1), value=1 / len(labels)))
        squares = query_squares - 2 * products[:, -1] + centre_square
        if squares.min() <= least_square:
            return None
        scores = products[:, :-1] - with_centre @ coefficients
        return scores.mul_(squares.rsqrt()[:, None]).add_(bias)


def _shared_products(
    embeddings: Embeddings, draws: Sequence[Tensor]
) -> Iterator[tuple[Tensor, WithQueries]]:
    """Each draw's products with itself and with the queries, read from those of all rows."""
    cross = embeddings.query.new_empty(len(draws[0]), len(embeddings.query))
    for rows in draws:
        torch.index_select(embeddings.cross_products, 0, rows, out=cross)
        same = embeddings.support is embeddings.query
        within = (cross if same else embeddings.support_products[rows]).index_select(1, rows)
        yield within, lambda combinations: inner_products(cross.T, combinations.T)


def _own_products(
    embeddings: Embeddings, draws: Sequence[Tensor]
) -> Iterator[tuple[Tensor, WithQueries]]:
    """The same from the features, for draws too few or rows too many to share."""

    def with_queries(support: Tensor, combinations: Tensor) -> Tensor:
        return inner_products(embeddings.query, combinations.T @ support)

    for rows in draws:
        support = embeddings.support[rows]
        yield inner_products(support, support), partial(with_queries, support)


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
