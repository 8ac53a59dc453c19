"""Few-shot results as text for a terminal."""

from collections.abc import Sequence

from adefs_d2.common.errors import some_of
from adefs_d2.evaluation.results import FewShotResults, ResultRow

HEADER = ["split", "protocol", "classifier", "ways", "shots", "top-1", "top-5", "top-1/class"]


def format_results(results: FewShotResults) -> str:
    """A table of the rows, then the caveats, the notes and the classes that were left out."""
    lines = aligned([HEADER, *map(_cells, results.results)])
    lines.append("Accuracy in percent, with the 95% interval over support draws or episodes.")
    if found := results.finding:
        figures = {"box AP": found.box_ap, "at IoU 0.5": found.box_ap50, "mask AP": found.mask_ap}
        words = ", ".join(f"{name} {ap:.1f}" for name, ap in figures.items() if ap is not None)
        lines.append(f"With no boxes given, on {found.images} images of {found.split}: {words}.")
    lines += [f"Note: {text}." for text in results.caveats]
    return "\n".join(lines + results.notes + _left_out(results.results))


def aligned(table: Sequence[Sequence[str]]) -> list[str]:
    """One line for each row of cells, with the columns lined up."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]


def with_interval(mean: float, interval: float | None) -> str:
    """Such as `61.5 ±2.0`."""
    return f"{mean:.1f}" if interval is None else f"{mean:.1f} ±{interval:.1f}"


def _cells(row: ResultRow) -> list[str]:
    return [
        *(row.split, row.protocol, row.classifier, str(row.ways), str(row.shots)),
        with_interval(row.top1, row.top1_ci95),
        with_interval(row.top5, row.top5_ci95),
        with_interval(row.top1_per_class, row.top1_per_class_ci95),
    ]


def _left_out(rows: Sequence[ResultRow]) -> list[str]:
    # Episodes need more regions of a class than the other protocols, so may leave out more.
    cases = dict.fromkeys(
        (row.split, row.shots, row.protocol == "episodes", tuple(row.left_out)) for row in rows
    )
    return [
        f"Too few regions for {'episodes of ' * episodes}{shots} shots in {split}, "
        f"so left out: {some_of(names, 20, '; ')}"
        for split, shots, episodes, names in cases
        if names
    ]
