"""Prototypical, matching and relation heads, for batches of episodes.

`support` is (E, ways, shots, D), `query` is (E, Q, D), and scores are (E, Q, ways).
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

MapShape = tuple[int, int, int]  # channels, height and width of an embedding before flattening


class ProductHead(nn.Module):
    """A head that needs inner products only, which evaluation computes once for all episodes."""

    def __init__(self, shape: MapShape | None = None) -> None:
        super().__init__()

    def from_products(self, cross: Tensor, within: Tensor, query_squares: Tensor) -> Tensor:
        """`cross` is (E, ways, shots, Q), `within` (E, ways, shots, shots), the squares (E, Q)."""
        raise NotImplementedError

    def forward(self, support: Tensor, query: Tensor) -> Tensor:
        with torch.autocast(query.device.type, enabled=False):  # differences of large products
            support, query = support.float(), query.float()
            cross = torch.einsum("ewsd,eqd->ewsq", support, query)
            return self.from_products(cross, support @ support.mT, query.square().sum(dim=2))


class PrototypicalHead(ProductHead):
    """Minus the squared distance to the class mean (Snell et al. 2017)."""

    def from_products(self, cross: Tensor, within: Tensor, query_squares: Tensor) -> Tensor:
        scores = 2 * cross.mean(dim=2) - within.mean(dim=(2, 3))[..., None]
        return (scores - query_squares[:, None]).mT


class MatchingHead(ProductHead):
    """The log of the cosine attention that a class's examples get (Vinyals et al. 2016)."""

    SCALE = 10.0

    def from_products(self, cross: Tensor, within: Tensor, query_squares: Tensor) -> Tensor:
        squares = within.diagonal(dim1=2, dim2=3)[..., None] * query_squares[:, None, None]
        return (self.SCALE * cross * squares.clamp(min=1e-12).rsqrt()).logsumexp(dim=2).mT


class RelationHead(nn.Module):
    """A small network scores each pair of a query and a class mean (Sung et al. 2018)."""

    def __init__(self, shape: MapShape, width: int = 64) -> None:
        super().__init__()
        self.shape, kernel = shape, 3 if min(shape[1:]) > 1 else 1
        # A convolution over a concatenated pair is the sum of one over each half.
        self.on_class = nn.Conv2d(shape[0], width, kernel, padding="same")
        self.on_query = nn.Conv2d(shape[0], width, kernel, padding="same", bias=False)
        self.compare = nn.Sequential(
            nn.GroupNorm(1, width),
            nn.ReLU(),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.Conv2d(width, width, kernel, padding="same"),
            nn.GroupNorm(1, width),
            nn.ReLU(),
            nn.AdaptiveMaxPool2d(1),
            nn.Flatten(),
        )
        self.hidden, self.output = nn.Linear(width, 8), nn.Linear(8, 1)

    def halves(self, support: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        """Each embedding's term of the first convolution, which evaluation computes once."""

        def convolved(layer: nn.Module, rows: Tensor) -> Tensor:
            return layer(rows.reshape(-1, *self.shape)).unflatten(0, rows.shape[:-1])

        return convolved(self.on_class, support), convolved(self.on_query, query)

    def from_halves(self, classes: Tensor, queries: Tensor) -> Tensor:
        """`classes` is (E, ways, width, h, w), and `queries` is (E, Q, width, h, w)."""
        pairs = classes[:, None] + queries[:, :, None]
        hidden = F.leaky_relu(self.hidden(self.compare(pairs.flatten(0, 2))))
        return self.output(hidden).view(pairs.shape[:3])

    def forward(self, support: Tensor, query: Tensor) -> Tensor:
        return self.from_halves(*self.halves(support.mean(dim=2), query))


METRIC_HEADS = {
    "prototypical": PrototypicalHead,
    "matching": MatchingHead,
    "relation": RelationHead,
}


def episode_losses(
    head: nn.Module, support: Tensor, query: Tensor, temperature: float = 1.0
) -> Tensor:
    """Cross-entropy of each query, where `query` is (E, ways, queries a class, D)."""
    scores = head(support, query.flatten(1, 2)).float() / temperature
    labels = torch.arange(query.shape[1], device=query.device)[:, None].expand(query.shape[:3])
    return F.cross_entropy(scores.flatten(0, 1), labels.flatten(), reduction="none")
