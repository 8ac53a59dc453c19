"""Accuracy, and its interval over trials."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import stdtrit

if TYPE_CHECKING:
    from torch import Tensor

METRICS = ("top1", "top5", "top1_per_class", "top5_per_class")


def top_hits(scores: "Tensor", labels: "Tensor") -> "Tensor":
    """For the five best classes of each row, best first, whether that is the right one."""
    return scores.topk(min(5, scores.shape[-1]), dim=-1).indices == labels[..., None]


def accuracies(hits: np.ndarray, labels: np.ndarray) -> list[float]:
    """The `METRICS` in percent, from `top_hits` of some queries. NaN if there are none."""
    if not len(labels):
        return [np.nan] * len(METRICS)
    correct, sizes = [hits[:, 0], hits.any(axis=1)], np.bincount(labels)
    per_class = [np.bincount(labels, right)[sizes > 0] / sizes[sizes > 0] for right in correct]
    return [100 * float(values.mean()) for values in correct + per_class]


def mean_and_interval(values: Sequence[float] | np.ndarray) -> tuple[float, float | None]:
    """The mean, and the half-width of Student's 95% interval. One value has no interval."""
    values = np.asarray(values, float)
    values = values[~np.isnan(values)]
    if len(values) < 2:
        return float(values.mean()), None
    error = values.std(ddof=1) / np.sqrt(len(values))
    return float(values.mean()), float(stdtrit(len(values) - 1, 0.975) * error)


def summarise_trials(trials: np.ndarray) -> dict[str, Any]:
    """A result row's figures from (trials, METRICS). Each trial's top-1 stays, for pairing."""
    row: dict[str, Any] = {"trials": int((~np.isnan(trials[:, 0])).sum())}
    for name, values in zip(METRICS, trials.T, strict=True):
        row[name], row[f"{name}_ci95"] = mean_and_interval(values)
    row["top1_by_trial"] = [None if np.isnan(v) else round(v, 4) for v in trials[:, 0].tolist()]
    return row
