"""Finds and reads the `fewshot.json` files below some folders."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from adefs_d2.common.errors import UserError, check_format_version
from adefs_d2.common.files import read_json
from adefs_d2.experiments.published import published_tables
from adefs_d2.experiments.table_records import RECORDS, read_records
from adefs_d2.fewshot.results_table import RESULTS, RESULTS_VERSION, caveats


class Confusion(Struct):
    class_id: int
    guessed_class_id: int
    share: float
    region_ids: list[int]


class Result(Struct):
    split: str
    protocol: str
    classifier: str
    ways: int
    shots: int
    trials: int
    novel_attributes: bool
    top1: float
    top1_ci95: float | None
    top5: float
    top5_ci95: float | None
    top1_per_class: float
    top1_per_class_ci95: float | None
    top5_per_class: float
    top5_per_class_ci95: float | None
    draws: str
    top1_by_trial: list[float | None]
    confusions: list[Confusion] = []


class BenchmarkFacts(Struct):
    folder: str
    fingerprint: str
    dataset: str


class PredictedAttributes(Struct):
    region_id: int
    attributes: dict[str, float]


class Run(Struct):
    benchmark: BenchmarkFacts
    settings: dict[str, Any]
    results: Annotated[list[Result], Meta(min_length=1)]
    weights_sha256: str | None
    base_val: dict[str, float] = {}
    predicted_attributes: list[PredictedAttributes] = []
    name: str = ""
    marks: list[str] = []

    @property
    def seed(self) -> int:
        return self.settings.get("SEED", 0)

    def result(self, split: str, protocol: str, classifier: str, shots: int) -> Result | None:
        wanted = (split, protocol, classifier, shots)
        rows = (r for r in self.results if (r.split, r.protocol, r.classifier, r.shots) == wanted)
        return next(rows, None)


@dataclass
class TableRuns:
    """The runs of one published table under one set of settings."""

    table: str
    changes: list[str]
    suffix: str = ""  # of the title, where a table was run under several settings
    runs: dict[str, dict[int, Run]] = field(default_factory=lambda: defaultdict(dict))  # by seed


@dataclass
class Findings:
    runs: list[Run]
    tables: list[TableRuns]
    others: list[Run]  # in no table


def dataset_name(dataset: str) -> str:
    return {"ade": "ADE20K", "generated": "generated"}.get(dataset, dataset.upper())


def read_run(path: Path, name: str) -> Run:
    content = read_json(path)
    version = content.get("format_version") if isinstance(content, dict) else None
    check_format_version(version, RESULTS_VERSION, path)
    try:
        run = msgspec.convert(content, Run)
        run.name, run.marks = name, caveats(content)
    except (msgspec.ValidationError, KeyError) as error:
        raise UserError(f"{path} is damaged ({error}). Run `adefs fewshot` again.") from error
    return run


def find_runs(places: Sequence[Path]) -> Findings:
    """A place is a results file, or a folder with any number of them below it."""
    paths: dict[Path, None] = {}
    for place in places:
        found = [place] if place.is_file() else sorted(place.rglob(RESULTS))
        if not found:
            raise UserError(
                f"{place} holds no {RESULTS}. `adefs fewshot` and `adefs reproduce` write them."
            )
        paths |= dict.fromkeys(path.resolve() for path in found)
    named = [path.parent if path.name == RESULTS else path for path in paths]
    top = os.path.commonpath([path.parent for path in named])
    runs = {
        path: read_run(path, str(name.relative_to(top)))
        for path, name in zip(paths, named, strict=True)
    }
    tables: dict[tuple[str, str], TableRuns] = {}
    others, order = dict(runs), list(published_tables())
    for output in dict.fromkeys(folder for place in places for folder in _outputs(place)):
        for record in read_records(output):
            for name, folder in record.evaluations.items():
                path = (output / folder / RESULTS).resolve()
                if path in runs and record.table in order:
                    key, new = (
                        (record.table, record.variant),
                        TableRuns(record.table, record.changes),
                    )
                    tables.setdefault(key, new).runs[name][record.seed] = runs[path]
                    others.pop(path, None)
    in_order = sorted(tables.values(), key=lambda item: order.index(item.table))
    for _, group in groupby(in_order, lambda item: item.table):
        variants = list(group)
        for number, variant in enumerate(variants if len(variants) > 1 else [], 1):
            variant.suffix = f" (setup {number} of {len(variants)})"
    return Findings(list(runs.values()), in_order, list(others.values()))


def _outputs(place: Path) -> list[Path]:
    """The folders at or below `place` that `adefs reproduce` may have written."""
    return [path.parent for path in sorted(place.rglob(RECORDS))]
