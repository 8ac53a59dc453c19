"""Losses as totals, so that they can be averaged over the rows of all processes."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from detectron2.utils import comm
from torch import Tensor, distributed


class Total(NamedTuple):
    sum: Tensor
    weight: Tensor

    @classmethod
    def of(cls, rows: Tensor, weights: Tensor | None = None) -> "Total":
        """With no weight at all, the sum is a zero that is still in the graph, as DDP needs."""
        rows = rows.float()
        weights = torch.ones_like(rows) if weights is None else weights
        return cls((rows * weights).sum(), weights.sum())


def global_means(totals: Mapping[str, Total]) -> dict[str, Tensor]:
    """This process's terms, scaled so that DDP's average is the mean over all rows anywhere."""
    weights = torch.stack([total.weight for total in totals.values()])
    if (processes := comm.get_world_size()) > 1:
        distributed.all_reduce(weights)
    scales = torch.where(weights > 0, processes / weights, 0)
    return {
        name: total.sum * scale for (name, total), scale in zip(totals.items(), scales, strict=True)
    }
