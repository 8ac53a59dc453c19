"""The report's charts, as SVG. They draw no class names."""

import io
from itertools import groupby

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from adefs_d2.experiments.comparisons import Comparison, Line, heading

BLUE, ORANGE, GREEN = "#2563a8", "#d9822b", "#3d9970"
SPLIT_COLOURS = {"base": BLUE, "novel_val": GREEN, "novel_test": ORANGE}
CHARTED = ("top1@5", "top5@5")


def long_tail(counts: np.ndarray, splits: np.ndarray) -> bytes:
    """The regions of each class, commonest first."""
    figure, [axes] = _figure(1)
    order = np.argsort(-counts, kind="stable")
    for split, colour in SPLIT_COLOURS.items():
        ranks = np.flatnonzero(splits[order] == split)
        if len(ranks):
            label = f"{split.replace('_', '-')} ({len(ranks)} classes)"
            width = 0.85 if len(counts) < 150 else 1
            axes.bar(ranks + 1, counts[order][ranks], width, color=colour, label=label)
    axes.set(xlabel="Classes, commonest first", ylabel="Regions", xlim=(0.3, len(counts) + 0.7))
    if counts.max() > 30 * counts.min():
        axes.set(yscale="log", ylim=(0.8, None))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.tick_params(which="minor", labelleft=False)
    axes.legend(frameon=False, ncols=3, loc="lower right", bbox_to_anchor=(1, 1))
    return _svg(figure)


def comparison_chart(comparison: Comparison) -> bytes:
    """The table's 5-shot top-1 and top-5, as bars or against the share of labels."""
    figure, panels = _figure(len(CHARTED))
    for axes, column in zip(panels, CHARTED, strict=True):
        lines = [line for line in comparison.lines if column in line.ours]
        (_bars if comparison.chart == "bars" else _shares)(axes, lines, column)
        axes.set_title(f"{heading(column)} (%)", loc="left", fontsize=10)
    if panels[0].get_legend_handles_labels()[0]:
        panels[0].legend(frameon=False, ncols=2, loc="lower right", bbox_to_anchor=(1, 0.98))
    return _svg(figure)


def _bars(axes: Axes, lines: list[Line], column: str) -> None:
    means, intervals = _values(lines, column)
    labels = [line.label.replace(" ", "\n") for line in lines]
    axes.bar_label(axes.bar(labels, means, 0.6, yerr=intervals, color=BLUE, capsize=3), fmt="%.1f")
    axes.margins(y=0.12)


def _shares(axes: Axes, lines: list[Line], column: str) -> None:
    start = [line for line in lines if not line.group]
    sources = groupby((line for line in lines if line.group), lambda line: line.group)
    for (name, members), colour in zip(sources, (BLUE, ORANGE), strict=False):
        points = [*start, *members]
        shares, (means, intervals) = [line.share for line in points], _values(points, column)
        axes.plot(shares, means, "o-", color=colour, label=name)
        axes.fill_between(
            shares, means - intervals, means + intervals, color=colour, alpha=0.13, lw=0
        )
    axes.set_xlabel("Regions with the source's labels (%)")


def _values(lines: list[Line], column: str) -> tuple[np.ndarray, np.ndarray]:
    estimates = [line.ours[column] for line in lines]
    return np.array([e.mean for e in estimates]), np.array([e.ci95 or 0 for e in estimates])


def _figure(panels: int) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(11, 3.1), layout="constrained")
    row = list(figure.subplots(1, panels, squeeze=False)[0])
    for axes in row:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="#e6e8eb")
        axes.set_axisbelow(True)
    return figure, row


def _svg(figure: Figure) -> bytes:
    stream = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "adefs"}):  # or its ids are random
        figure.savefig(stream, format="svg", metadata={"Date": None, "Creator": None})
    return stream.getvalue()
