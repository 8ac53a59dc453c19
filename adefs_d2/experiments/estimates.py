"""Means and paired differences, with 95% intervals."""

from collections.abc import Mapping
from dataclasses import dataclass

from adefs_d2.evaluation.metrics import mean_and_interval
from adefs_d2.evaluation.results import ResultRow


@dataclass(frozen=True)
class Estimate:
    """A mean in percent, and half the width of its 95% interval if it has one."""

    mean: float
    ci95: float | None = None
    seeds: int = 1  # with one, the interval is over support draws or episodes

    @property
    def excludes_zero(self) -> bool:
        return self.ci95 is not None and abs(self.mean) > self.ci95


def over_seeds(values: list[float]) -> Estimate | None:
    """From one value for each seed. None if there are none."""
    return Estimate(*mean_and_interval(values), len(values)) if values else None


def accuracy(by_seed: Mapping[int, ResultRow], metric: str) -> Estimate | None:
    """The metric's mean over seeds or, with one seed, over its support draws."""
    if len(by_seed) == 1:
        [result] = by_seed.values()
        return Estimate(getattr(result, metric), getattr(result, f"{metric}_ci95"))
    return over_seeds([getattr(result, metric) for result in by_seed.values()])


def paired_difference(
    ours: Mapping[int, ResultRow], reference: Mapping[int, ResultRow]
) -> Estimate | None:
    """Top-1 less the reference's, seed by seed or else draw by draw. None if the draws differ."""
    pairs = [(ours[seed], reference[seed]) for seed in ours if seed in reference]
    if len(ours) == len(reference) == 1:
        pairs = list(zip(ours.values(), reference.values(), strict=True))
    if not pairs or any(first.draws != second.draws for first, second in pairs):
        return None
    if len(pairs) > 1:
        return over_seeds([first.top1 - second.top1 for first, second in pairs])
    trials = zip(pairs[0][0].top1_by_trial, pairs[0][1].top1_by_trial, strict=False)
    return Estimate(
        *mean_and_interval([a - b for a, b in trials if a is not None and b is not None])
    )
