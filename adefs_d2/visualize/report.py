"""Writes the report: one self-contained page, the same in Markdown, and its figures as CSV."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from adefs_d2 import __version__
from adefs_d2.common.tables import write_table
from adefs_d2.evaluation.metrics import METRICS
from adefs_d2.experiments.comparisons import (
    FROM_CONTROL,
    FROM_REFERENCE,
    Comparison,
    Line,
    heading,
    other_comparisons,
    published_comparison,
)
from adefs_d2.experiments.published import parse_column
from adefs_d2.experiments.run_details import ACCURACIES
from adefs_d2.experiments.runs import Run, find_runs
from adefs_d2.visualize.charts import comparison_chart
from adefs_d2.visualize.pages import write_page
from adefs_d2.visualize.report_examples import gather_examples

logger = logging.getLogger(__name__)
RESULT_FIELDS = ["split", "protocol", "classifier", "ways", "shots", "trials"]
RESULT_FIELDS += ["novel_attributes", "novel_names"]
RESULT_FIELDS += [*(name + suffix for name in METRICS for suffix in ("", "_ci95")), "draws"]
CELL_FIELDS = ["table", "group", "row", "metric", "shots", "ours", "ci95", "seeds"]
CELL_FIELDS += ["paper", "paper_ci95", "marks", "changed_settings", "differs_from_reference"]


def write_report(
    places: Sequence[Path],
    output: Path,
    benchmarks: Sequence[Path] = (),
    images: Path | None = None,
) -> Path:
    """Writes report.html, report.md, report.csv and runs.csv, and returns the page's path.

    Args:
        places: folders with a `fewshot.json` in or below them. The first run is the reference.
        benchmarks: the runs' benchmark folders, if they have moved.
        images: the folder of the images, if they have moved.
    """
    found = find_runs(places)
    comparisons = [*map(published_comparison, found.tables), *other_comparisons(found.others)]
    examples = gather_examples(found.runs, benchmarks, images)
    for reason in (reason for section in examples for reason in section.missing):
        logger.warning("Some pictures are left out. %s", reason)
    content = {
        "version": __version__,
        "runs": found.runs,
        "marks": list(dict.fromkeys(mark for run in found.runs for mark in run.caveats)),
        "comparisons": comparisons,
        "examples": examples,
        "accuracies": ACCURACIES,
    }
    filters: dict[str, Callable] = {"heading": heading, "chart": comparison_chart, "role": _role}
    filters["is_difference"] = lambda column: column.startswith((FROM_REFERENCE, FROM_CONTROL))
    for name in ("report.html", "report.md"):
        write_page(output / name, f"{name}.j2", content, filters)
    write_table(output / "report.csv", CELL_FIELDS, _cells(comparisons))
    run_fields = ["run", "dataset", "seed", *RESULT_FIELDS, "marks"]
    write_table(output / "runs.csv", run_fields, _results(found.runs))
    return output / "report.html"


def _role(line: Line, column: str) -> str:
    """What a line says in a column of differences from itself."""
    if column.startswith(FROM_CONTROL):
        return "control" * line.is_control
    return "reference" * (line.is_reference and column.startswith(FROM_REFERENCE))


def _cells(comparisons: list[Comparison]) -> Iterator[list[object]]:
    for table in comparisons:
        for line in table.lines:
            for column in dict.fromkeys([*table.columns, *line.ours]):
                ours, paper = line.ours.get(column), line.paper.get(column)
                if ours or paper:
                    metric, shots = parse_column(column)
                    yield [
                        *(table.title, line.group, line.label, metric, shots or None),
                        *map(_rounded, (ours.mean, ours.ci95, ours.seeds) if ours else [None] * 3),
                        *((paper.mean, paper.ci95) if paper else [None] * 2),
                        "; ".join((table.marks if line.ours else []) + line.marks),
                        "; ".join(table.changes),
                        "; ".join(line.differences),
                    ]


def _results(runs: list[Run]) -> Iterator[list[object]]:
    for run in runs:
        for row in run.results:
            values = [_rounded(getattr(row, name)) for name in RESULT_FIELDS]
            yield [run.name, run.benchmark.dataset, run.seed, *values, "; ".join(run.caveats)]


def _rounded(value: object) -> object:
    return round(value, 3) if isinstance(value, float) else value
