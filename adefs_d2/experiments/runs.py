"""Finds and reads the `fewshot.json` files below some folders."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from adefs_d2.common.errors import UserError
from adefs_d2.evaluation.results import RESULTS, FewShotResults
from adefs_d2.experiments.published import published_tables
from adefs_d2.experiments.table_records import RECORDS, read_records


class Run(FewShotResults, kw_only=True):
    """One `fewshot.json`, with the name that it has in a report."""

    name: str = ""

    @property
    def seed(self) -> int:
        return self.settings.get("SEED", 0)


@dataclass
class TableRuns:
    """The runs of one published table under one set of settings."""

    table: str
    changes: list[str]
    suffix: str = ""  # of the title, where a table was run under several settings
    runs: dict[str, dict[int, Run]] = field(default_factory=lambda: defaultdict(dict))  # by seed


@dataclass
class Findings:
    """The runs below some folders, sorted into the papers' tables and the rest."""

    runs: list[Run]
    tables: list[TableRuns]
    others: list[Run]  # in no table


def dataset_name(dataset: str) -> str:
    """As a title spells it."""
    return {"ade": "ADE20K", "generated": "generated"}.get(dataset, dataset.upper())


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
    runs = {path: Run.read(path) for path in paths}
    for run, place in zip(runs.values(), named, strict=True):
        run.name = str(place.relative_to(top))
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
