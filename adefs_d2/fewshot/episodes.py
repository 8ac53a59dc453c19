"""N-way K-shot episodes, scored in batches from embeddings that were computed once."""

import numpy as np
import torch
from torch import Tensor, nn

from adefs_d2.fewshot.embeddings import Embeddings
from adefs_d2.modeling.metric_heads import ProductHead
from adefs_d2.modeling.roi_heads import top_hits

VALUES_AT_ONCE = 2_000_000  # keeps a batch of episodes near the processor's cache


@torch.no_grad()
def score_episodes(
    head: nn.Module, embeddings: Embeddings, episodes: np.ndarray, shots: int
) -> np.ndarray:
    """(episodes, METRICS) from rows of shape (episodes, ways, shots + queries)."""
    rows = torch.from_numpy(episodes).to(embeddings.query.device)
    count, ways, examples = rows.shape
    labels = torch.arange(ways, device=rows.device).repeat_interleave(examples - shots)
    shared = isinstance(head, ProductHead) and embeddings.worth_sharing(count * ways * shots)
    per_episode = len(labels) * (ways * shots if shared else embeddings.query.shape[1])
    figures = []
    for batch in rows.split(max(1, VALUES_AT_ONCE // per_episode)):
        support, query = batch[:, :, :shots], batch[:, :, shots:].flatten(1)
        if isinstance(head, ProductHead) and shared:
            scores = head.from_products(
                _look_up(embeddings.cross_products, support[..., None], query[:, None, None]),
                _look_up(embeddings.support_products, support[..., None], support[:, :, None]),
                embeddings.query_squares[query],
            )
        else:
            scores = head(embeddings.support[support], embeddings.query[query])
        top1 = (scores.max(dim=2).indices == labels).float().mean(dim=1)
        top5 = top_hits(scores, labels).any(dim=2).float().mean(dim=1) if ways > 5 else top1 * 0 + 1
        # Every class has as many queries, so the per-class figures are the same.
        figures.append(torch.stack([top1, top5, top1, top5], dim=1))
    return 100 * torch.cat(figures).double().cpu().numpy()


def _look_up(products: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return products.take(rows * len(products) + columns)
