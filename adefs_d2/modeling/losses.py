"""Losses as weighted sums, so that they can be averaged over the rows of all processes."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from detectron2.utils import comm
from torch import Tensor, distributed


class WeightedSum(NamedTuple):
    """The sum of some rows' weighted losses, and what to divide it by."""

    sum: Tensor
    weight: Tensor

    @classmethod
    def of(
        cls, rows: Tensor, weights: Tensor | None = None, divisors: Tensor | None = None
    ) -> "WeightedSum":
        """`divisors` default to the weights. With no weight, the zero is in the graph, for DDP."""
        rows = rows.float()
        weights = torch.ones_like(rows) if weights is None else weights
        return cls((rows * weights).sum(), (weights if divisors is None else divisors).sum())


def mean_losses(totals: Mapping[str, WeightedSum]) -> dict[str, Tensor]:
    """Each `loss_<name>`, scaled so that DDP's average is the mean over all processes' rows."""
    if not totals:
        return {}
    weights = torch.stack([total.weight for total in totals.values()])
    if (processes := comm.get_world_size()) > 1:
        distributed.all_reduce(weights)
    scales = torch.where(weights > 0, processes / weights, 0)
    return {
        f"loss_{name}": total.sum * scale
        for (name, total), scale in zip(totals.items(), scales, strict=True)
    }
