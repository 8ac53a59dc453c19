"""What a report says of a run beside its few-shot accuracy: base-val, settings and notes."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from adefs_d2.experiments.estimates import Estimate, over_seeds
from adefs_d2.experiments.runs import Run

ACCURACIES = ("top1", "top1_per_class", "top5", "top5_per_class")  # the rest are the heads'
# These say where a run and its files were, not what it was.
PLACES = ("OUTPUT_DIR", "MODEL.WEIGHTS", "MODEL.DEVICE", "MODEL.BACKBONE.CACHE_DIR")
PLACES_OF_DATA = ("DATASETS.ROOT", "DATASETS.IMAGE_ROOT")


@dataclass
class RunDetails:
    """One experiment, over its seeds."""

    label: str
    base_val: dict[str, Estimate]  # by metric
    paper: Estimate | None  # its base-val top-1, not said to be per region or per class
    differences: list[str] | None  # from the reference; None for the reference itself
    notes: list[str]

    @property
    def heads(self) -> dict[str, Estimate]:
        return {name: value for name, value in self.base_val.items() if name not in ACCURACIES}


def describe_runs(
    label: str, runs: Sequence[Run], reference: Sequence[Run], paper: Estimate | None
) -> RunDetails:
    """`runs` are the seeds of one experiment, as is `reference` unless it is empty."""
    metrics = dict.fromkeys(name for run in runs for name in run.base_val)
    estimates = {name: base_val_estimate(runs, name) for name in metrics}
    return RunDetails(
        label,
        {name: estimate for name, estimate in estimates.items() if estimate},
        paper,
        _differences(runs, reference) if reference else None,
        list(dict.fromkeys(note for run in runs for note in run.notes)),
    )


def base_val_estimate(runs: Sequence[Run], metric: str) -> Estimate | None:
    """Over the runs that have the metric. Older files have no per-class accuracy."""
    return over_seeds([run.base_val[metric] for run in runs if metric in run.base_val])


def experiment_settings(run: Run) -> dict[str, object]:
    """The settings that all seeds of an experiment share."""
    ignored = ("SEED", *PLACES, *PLACES_OF_DATA)
    return {key: value for key, value in run.settings.items() if key not in ignored}


def _differences(runs: Sequence[Run], reference: Sequence[Run]) -> list[str]:
    """Each as `KEY: the reference's value → ours`."""
    ours, theirs = (
        experiment_settings(group[0]) | {"SEED": sorted(run.seed for run in group)}
        for group in (runs, reference)
    )

    def shown(settings: dict[str, object], key: str) -> str:
        return json.dumps(settings[key], ensure_ascii=False) if key in settings else "not set"

    found = [
        f"{key}: {shown(theirs, key)} → {shown(ours, key)}"
        for key in sorted(ours | theirs)
        # The settings of a source that is off add nothing to the list of sources.
        if ours.get(key) != theirs.get(key) and (key in ours or not key.startswith("SUPERVISION."))
    ]
    is_same_model = runs[0].weights_sha256 == reference[0].weights_sha256
    return found or ["nothing" if is_same_model else "only the weights"]
