"""Makes the two files that `adefs find` ships: `generic_cells.safetensors` and `scorers.json`.

    python -m benchmarks.finding.fit DATA --cache DIR

It uses no test photo, and no object of COCO's 20 novel classes. The masks come from prompts that
the present scorers guide, so a new fit differs a little from the last.
"""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec
import torch
from detectron2.structures import Instances
from torch import Tensor
from torch.nn import functional as F

from adefs_d2.common.files import write_bytes
from adefs_d2.modeling.finding.cues import SHORTLIST, Cues, naming_check_cues, object_check_cues
from adefs_d2.modeling.finding.guided import WORTH_A_CHECK, keep_distinct
from adefs_d2.modeling.finding.presets import PRESETS
from adefs_d2.modeling.finding.scorers import WEIGHTS, Scorers
from adefs_d2.sources import LabelledImage
from benchmarks.finding.episodes import Development, Trial
from benchmarks.finding.generic import write_generic_cells
from benchmarks.finding.regressions import Table, fit_logistic, fit_softmax, fit_with_hidden_layer
from benchmarks.finding.tasks import DATASETS, Task
from benchmarks.finding.windows import Windows

TASK_WEIGHTS = {"coco": 2.0, "aquarium": 1.0, "chess": 0.7, "bccd": 0.7}
# The episode in which the ROI heads see the best masks, and the step between its photos.
CHECKED = {"coco": (1, 3), "aquarium": (0, 2), "chess": (0, 2), "bccd": (0, 4)}
MOST_CHECKS, MOST_RIVALS = 12, 40
NAMING_CUES = (
    *("likeness", "fine_likeness", "typical", "nearest_example", "ridge", "below_hottest"),
    *("size_gap", "aspect_gap", "fill_gap", "colour_gap", "explained", "complete"),
)
Rows = tuple[Cues, Tensor]  # with their targets
Episodes = dict[str, list[list[Trial]]]


@dataclass
class Checked:
    """A trial's best proposals, with what the ROI heads said."""

    trial: Trial
    rows: Tensor
    proposals: Instances
    described: Instances
    targets: Tensor


def fit_first_scorers(episodes: Episodes) -> Scorers:
    """Those that come before the ROI heads."""
    trials = {name: [trial for own in every for trial in own] for name, every in episodes.items()}

    def mask_rows(trial: Trial) -> Rows:
        cues = {name: values[trial.usable].flatten() for name, values in trial.cues.items()}
        return cues, _graded(_overlaps(trial))[trial.usable].flatten()

    def naming_rows(trial: Trial) -> Rows:
        return _named({name: trial.cues[name] for name in NAMING_CUES}, _overlaps(trial))

    def rival_rows(trial: Trial) -> Rows:
        kept, cues = keep_distinct(trial.regions, trial.shortlist, trial.cues, scorers)
        usable = trial.usable[kept[:MOST_RIVALS]].nonzero()[:, 0]
        return {name: v[usable] for name, v in cues.items()}, _object_targets(trial, kept)[usable]

    mask = fit_with_hidden_layer(_table(trials, mask_rows), penalty=1e-3)
    naming = fit_softmax(_table(trials, naming_rows))
    scorers = Scorers(mask, naming, mask, naming, mask)
    scorers.among_rivals = fit_logistic(_table(trials, rival_rows), penalty=1e-4)
    return scorers


def check(
    trials: Iterable[Trial], photos: list[LabelledImage], scorers: Scorers, windows: Windows
) -> Iterable[Checked]:
    for trial in trials:
        kept, cues = keep_distinct(trial.regions, trial.shortlist, trial.cues, scorers)
        logits = scorers.among_rivals(cues)
        best = logits.argsort(descending=True)[:MOST_CHECKS]
        best = best[(logits[best].sigmoid() > WORTH_A_CHECK) & trial.usable[kept[best]]]
        if len(rows := kept[best]):
            proposals = Instances((0, 0), objectness_logits=logits[best])
            proposals.shortlist = trial.shortlist[rows]
            proposals.class_logits = scorers.naming(trial.cues)[rows]
            described = windows.describe(trial, rows, photos)
            yield Checked(trial, rows, proposals, described, _object_targets(trial, kept)[best])


def fit_checks(checked: dict[str, list[Checked]], scorers: Scorers) -> None:
    """Give `scorers` the two that come after the ROI heads."""

    def naming_rows(item: Checked) -> Rows:
        cues = naming_check_cues(item.proposals, item.described)
        return _named(cues, _overlaps(item.trial)[item.rows])

    def object_rows(item: Checked) -> Rows:
        logits = scorers.checked_naming(naming_check_cues(item.proposals, item.described))
        return object_check_cues(item.proposals, item.described, logits), item.targets

    scorers.checked_naming = fit_softmax(_table(checked, naming_rows))
    scorers.checked = fit_logistic(_table(checked, object_rows), penalty=1e-3)


def _overlaps(trial: Trial) -> Tensor:
    return F.pad(trial.ious, (0, 1)).amax(dim=2)


def _graded(ious: Tensor) -> Tensor:
    """Roughly the share of COCO's IoU thresholds that a box passes."""
    return ((ious - 0.4) / 0.5).clamp(0, 1)


def _object_targets(trial: Trial, kept: Tensor) -> Tensor:
    """From a half to 1 for the first mask that matches each object, and 0 for the rest."""
    ious, targets = F.pad(trial.ious.amax(dim=1)[kept], (0, 1)), torch.zeros(len(kept))
    for row in (ious.amax(dim=1) >= 0.5).nonzero()[:, 0]:
        iou, match = ious[row].max(dim=0)
        if iou >= 0.5:
            targets[row], ious[:, match] = (1 + _graded(iou)) / 2, 0
    return targets


def _named(cues: Cues, overlaps: Tensor) -> Rows:
    """The masks that match an object of a shortlisted class, and that class's place."""
    rows = (overlaps.amax(dim=1) > 0.6) & (overlaps.shape[1] == SHORTLIST)
    return {name: values[rows] for name, values in cues.items()}, overlaps.argmax(dim=1)[rows]


def _table(items: dict[str, list], rows_of: Callable) -> Table:
    values, targets, weights = [], [], []
    for task, own in items.items():
        rows = [(cues, wanted) for cues, wanted in map(rows_of, own) if len(wanted)]
        values += [torch.stack(list(cues.values()), dim=-1) for cues, _ in rows]
        targets.append(torch.cat([wanted for _, wanted in rows]))
        weights.append(torch.full(targets[-1].shape, TASK_WEIGHTS[task] / len(targets[-1])))
    shares = torch.cat(weights) / torch.cat(weights).sum()
    return list(rows[0][0]), torch.cat(values).numpy(), torch.cat(targets).numpy(), shares.numpy()


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that ADEFS_TEST_DATA names")
    parser.add_argument("--cache", type=Path, required=True)
    args = parser.parse_args()

    fitted, windows = {}, Windows(args.cache)
    for preset in PRESETS:
        tasks = {name: Development(Task(args.data, name), preset, args.cache) for name in DATASETS}
        write_generic_cells(tasks["coco"])
        episodes = {name: task.episodes() for name, task in tasks.items()}
        scorers, checked = fit_first_scorers(episodes), {}
        for name, (episode, step) in CHECKED.items():
            trials = episodes[name][episode][::step]
            checked[name] = list(check(trials, tasks[name].photos, scorers, windows))
        fit_checks(checked, scorers)
        fitted[PRESETS[preset].trunk] = scorers
    write_bytes(WEIGHTS, msgspec.json.encode(fitted) + b"\n")


if __name__ == "__main__":
    main()
