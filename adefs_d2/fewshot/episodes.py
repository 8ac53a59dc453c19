"""N-way K-shot episodes, scored in batches from embeddings that were computed once."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from adefs_d2.evaluation.metrics import top_hits
from adefs_d2.fewshot.embeddings import Embeddings
from adefs_d2.modeling.metric_heads import ProductHead, RelationHead

VALUES_AT_ONCE = 2_000_000  # keeps a batch of episodes near the processor's cache
Scorer = Callable[[Tensor, Tensor], Tensor]  # from rows (E, ways, shots) and (E, Q) to scores


@torch.no_grad()
def score_episodes(
    head: nn.Module, embeddings: Embeddings, episodes: np.ndarray, shots: int
) -> np.ndarray:
    """(episodes, METRICS) from rows of shape (episodes, ways, shots + queries)."""
    rows = torch.from_numpy(episodes).to(embeddings.query.device)
    count, ways, examples = rows.shape
    labels = torch.arange(ways, device=rows.device).repeat_interleave(examples - shots)
    scorer, values_per_query = _scorer(head, embeddings, count, ways, shots)
    figures = []
    for batch in rows.split(max(1, VALUES_AT_ONCE // (len(labels) * values_per_query))):
        scores = scorer(batch[:, :, :shots], batch[:, :, shots:].flatten(1))
        top1 = (scores.max(dim=2).indices == labels).double().mean(dim=1)
        top5 = torch.ones_like(top1)
        if ways > 5:
            top5 = top_hits(scores, labels).any(dim=2).double().mean(dim=1)
        # Every class has as many queries, so the per-class figures are the same.
        figures.append(torch.stack([top1, top5, top1, top5], dim=1))
    return 100 * torch.cat(figures).cpu().numpy()


def _scorer(
    head: nn.Module, embeddings: Embeddings, count: int, ways: int, shots: int
) -> tuple[Scorer, int]:
    """Does once what the episodes share. Also returns the values held for each query."""
    if isinstance(head, RelationHead):
        as_class, as_query = head.halves(embeddings.support, embeddings.query)

        def from_halves(support: Tensor, query: Tensor) -> Tensor:
            return head.from_halves(as_class[support].mean(dim=2), as_query[query])

        return from_halves, ways * as_query[0].numel()
    if isinstance(head, ProductHead) and embeddings.worth_sharing(count * ways * shots):

        def from_products(support: Tensor, query: Tensor) -> Tensor:
            return head.from_products(
                _look_up(embeddings.cross_products, support[..., None], query[:, None, None]),
                _look_up(embeddings.support_products, support[..., None], support[:, :, None]),
                embeddings.query_squares[query],
            )

        return from_products, ways * shots

    def from_embeddings(support: Tensor, query: Tensor) -> Tensor:
        return head(embeddings.support[support], embeddings.query[query])

    return from_embeddings, embeddings.query.shape[1]


def _look_up(products: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """`products[rows, columns]`, by gather, which is the fastest of torch's ways."""
    places = rows * len(products) + columns
    flat = products.reshape(1, -1).expand(len(places), -1)
    return flat.gather(1, places.flatten(1)).view(places.shape)
