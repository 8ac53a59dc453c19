"""Region features, and the inner products that all draws and classifiers share."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from adefs_d2.modeling.products import inner_products
from adefs_d2.modeling.query_head import unit

MAX_SHARED_ROWS = 16_000  # their products take 1 GB
MIN_SPREAD = 1e-3  # of variance in the mean square; below it, centring leaves mostly rounding error


@dataclass
class Embeddings:
    """The features of N regions, as queries and as support examples."""

    regions: np.ndarray  # positions in the benchmark, one for each row
    query: Tensor  # (N, D)
    support: Tensor  # `query` itself, unless labelled examples are embedded differently
    encoded: dict[str, Tensor] = field(default_factory=dict)  # unit rows, by MODEL.ENCODERS' names
    prior: Tensor | None = None  # (N, classes): each region's cosine with each class's name

    def joined(self) -> "Embeddings":
        """With all features side by side, each of unit length."""

        def beside_encoded(rows: Tensor) -> Tensor:
            return torch.cat([unit(rows), *self.encoded.values()], dim=1)

        query = beside_encoded(self.query)
        support = query if self.support is self.query else beside_encoded(self.support)
        return Embeddings(self.regions, query, support)

    @cached_property
    def query_squares(self) -> Tensor:
        return torch.linalg.vector_norm(self.query, dim=1).square()

    @cached_property
    def cross_products(self) -> Tensor:
        """(N, N): support rows by query rows."""
        if self.support is self.query:
            return self.support_products
        return inner_products(self.support, self.query)

    @cached_property
    def support_products(self) -> Tensor:
        """(N, N). Only half is computed, as it is symmetric."""
        rows, block = self.support, 512
        products = rows.new_empty(len(rows), len(rows))
        for start in range(0, len(rows), block):
            strip = inner_products(rows[start:], rows[start : start + block])
            products[start : start + block, start:] = strip.T
            products[start:, start : start + block] = strip
        return products

    @cached_property
    def has_precise_products(self) -> bool:
        """Whether the inner products fit in single precision, also once they are centred."""
        mean_square = self.query_squares.mean()
        spread = 1 - self.query.mean(dim=0).square().sum() / mean_square
        return bool((spread >= MIN_SPREAD) & (mean_square > 1e-12) & (mean_square < 1e24))

    def worth_sharing(self, support_rows: int) -> bool:
        """Whether all products cost less than those of this many support rows, draw by draw."""
        return len(self.query) <= min(MAX_SHARED_ROWS, 4 * support_rows)
