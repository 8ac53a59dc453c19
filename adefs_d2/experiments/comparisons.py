"""Lays runs out as tables: our figures, the paper's, and the differences from a reference row."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from adefs_d2.evaluation.results import USES_ATTRIBUTES, USES_NAMES, ResultRow
from adefs_d2.experiments.estimates import Estimate, accuracy, paired_difference
from adefs_d2.experiments.published import (
    BASE_VAL,
    PublishedRow,
    QuotedRow,
    parse_column,
    published_tables,
)
from adefs_d2.experiments.run_details import (
    RunDetails,
    base_val_estimate,
    describe_runs,
    experiment_settings,
)
from adefs_d2.experiments.runs import Run, TableRuns, dataset_name

BySeed = Mapping[int, Run]
FROM_REFERENCE, FROM_CONTROL = "top1_minus_reference", "top1_minus_control"
DISJOINT = "top1_disjoint"
HEADINGS = {
    BASE_VAL: "Base-val top-1",
    "top1": "top-1",
    "top5": "top-5",
    "top1_per_class": "per class",
    DISJOINT: "disjoint",
    FROM_REFERENCE: "Δ top-1",
    FROM_CONTROL: "Δ control",
}
PAPER_WAYS = {"paper": 193, "all_classes": 482, "episodes": 5}


@dataclass
class Line:
    """One row of a table: our figures and the paper's, by column."""

    label: str
    group: str
    ours: dict[str, Estimate]  # by column
    paper: dict[str, Estimate]
    is_reference: bool = False
    is_control: bool = False
    share: int = 0
    marks: list[str] = field(default_factory=list)  # those that not all lines have
    differences: list[str] = field(default_factory=list)  # in settings, from the reference


@dataclass
class Comparison:
    """One table of the report. `marks` are the caveats that hold for all of its lines."""

    title: str
    notes: list[str]
    marks: list[str]
    columns: list[str]  # base_val, or METRIC@SHOTS
    lines: list[Line]
    changes: list[str] = field(default_factory=list)
    chart: str | None = None
    details: list[RunDetails] = field(default_factory=list)

    def has_paper(self, column: str) -> bool:
        return any(column in line.paper for line in self.lines)


@dataclass
class _Entry:
    """A line to be, and where its figures come from."""

    line: Line
    classifier: str
    runs: Callable[[int], BySeed]  # at this many shots
    reference: "_Entry | None" = None
    control: "_Entry | None" = None

    def results(self, split: str, protocol: str, shots: int) -> dict[int, ResultRow]:
        runs = self.runs(shots).items()
        found = {seed: run.row(split, protocol, self.classifier, shots) for seed, run in runs}
        return {seed: result for seed, result in found.items() if result}

    def estimate(self, split: str, protocol: str, column: str) -> Estimate | None:
        metric, shots = parse_column(column)
        if metric == BASE_VAL:
            return base_val_estimate(list(self.runs(shots).values()), "top1")
        if metric == DISJOINT:
            return accuracy(self.results(split, "disjoint", shots), "top1")
        results = self.results(split, protocol, shots)
        others = {FROM_REFERENCE: self.reference, FROM_CONTROL: self.control}
        if metric not in others:
            return accuracy(results, metric)
        other = others[metric]
        return paired_difference(results, other.results(split, protocol, shots)) if other else None


def heading(column: str) -> str:
    """A column's title, such as `5-shot top-1` for `top1@5`."""
    metric, shots = parse_column(column)
    return f"{shots}-shot {HEADINGS[metric]}" if "@" in column else HEADINGS[metric]


def published_comparison(found: TableRuns) -> Comparison:
    """One of the papers' tables, filled from the runs that `adefs reproduce` made for it."""
    table, group = published_tables()[found.table], ""
    entries: list[_Entry] = []
    reference = None
    for row in table.rows:

        def runs(shots: int, row: PublishedRow = row) -> BySeed:
            return found.runs[table.run_name(row, shots)]

        group, leads = row.group or group, row.reference or not entries
        line = Line(
            row.label, group, {}, _paper_figures(table.columns, row), leads, row.control, row.share
        )
        entries.append(_Entry(line, row.classifier, runs, None if leads else reference))
        reference = entries[-1] if leads else reference
    for control in (entry for entry in entries if entry.line.is_control):
        for entry in entries:
            if (entry.reference or entry) is control.reference and entry is not control:
                entry.control = control
    split = "all" if table.protocol == "all_classes" else "novel_test"
    comparison = _compare(table.title + found.suffix, entries, split, table.protocol, table.columns)
    datasets = {run.benchmark.dataset for runs in found.runs.values() for run in runs.values()}
    if datasets - {table.dataset, "generated"}:
        comparison.marks.insert(0, f"other data than {dataset_name(table.dataset)}")
    if found.changes:
        comparison.marks.append("changed settings")
    comparison.notes.insert(0, table.note)
    labels = [": ".join(filter(None, [entry.line.group, entry.line.label])) for entry in entries]
    comparison.details = _details(entries, labels, table.shots[-1])
    for quoted in table.quoted:
        figures, marks = _paper_figures(table.columns, quoted), [f"uses {quoted.uses}"]
        marks = marks if quoted.uses else []
        comparison.lines.append(Line(quoted.label, "Published only", {}, figures, marks=marks))
    comparison.changes, comparison.chart = found.changes, table.chart
    return comparison


def _paper_figures(columns: list[str], row: PublishedRow | QuotedRow) -> dict[str, Estimate]:
    intervals = dict(zip(columns, row.paper_ci95, strict=False))
    figures = zip(columns, row.paper, strict=False)
    return {key: Estimate(mean, intervals.get(key)) for key, mean in figures if mean is not None}


def other_comparisons(runs: list[Run]) -> Iterator[Comparison]:
    """A table for each benchmark, split and protocol. Its first run is the reference."""
    tables: dict[tuple[str, str, str], list[tuple[BySeed, str]]] = defaultdict(list)
    for experiment in _experiments(runs):
        first = next(iter(experiment.values()))
        kinds = dict.fromkeys((row.split, row.protocol, row.classifier) for row in first.results)
        for split, protocol, classifier in kinds:
            if protocol != "disjoint":  # a column of the paper protocol's table
                key = (first.benchmark.fingerprint, split, protocol)
                tables[key].append((experiment, classifier))
    described: list[list[str]] = []
    # Novel-test first: only there do runs stand beside the paper's figures.
    in_order = sorted(tables.items(), key=lambda item: item[0][1] != "novel_test")
    for (_, split, protocol), members in in_order:
        entries: dict[str, _Entry] = {}
        lines = [_other_entry(*member, split, protocol, entries) for member in members]
        everyone = [run for experiment, _ in members for run in experiment.values()]
        shots = sorted({row.shots for run in everyone for row in run.results})
        metrics = ["top1"] if protocol == "episodes" else ["top1", "top5"]
        columns = [BASE_VAL, *(f"{metric}@{count}" for count in shots for metric in metrics)]
        what = {"paper": split.replace("_", "-"), "all_classes": "all classes"}
        subject = what.get(protocol, f"{split.replace('_', '-')} {protocol}")
        title = f"Runs on {dataset_name(everyone[0].benchmark.dataset)} data: {subject}"
        comparison = _compare(title, lines, split, protocol, columns)
        if any(line.paper for line in comparison.lines):
            comparison.notes.append(
                "The paper's figures are for the same depth and sources; all else may differ."
            )
        details = _details(lines, [entry.line.group for entry in lines], shots[-1])
        if (labels := [item.label for item in details]) not in described:  # once for all splits
            described.append(labels)
            comparison.details = details
        yield comparison


def _other_entry(
    experiment: BySeed, classifier: str, split: str, protocol: str, firsts: dict[str, _Entry]
) -> _Entry:
    """`firsts` keeps the first entry of each classifier, which later ones are compared with."""
    runs = list(experiment.values())
    paper = _same_in_paper(runs[0], classifier, protocol) if split != "novel_val" else {}
    reference = firsts.get(classifier.removesuffix("_no_attributes"))
    line = Line(classifier, ", ".join(run.name for run in runs), {}, paper, reference is None)
    entry = _Entry(line, classifier, lambda _: experiment, reference)
    firsts.setdefault(classifier, entry)
    return entry


def _experiments(runs: list[Run]) -> list[dict[int, Run]]:
    """Runs that differ in nothing but their seed are one experiment."""

    def identity(run: Run) -> object:
        return run.benchmark.fingerprint, run.caveats, experiment_settings(run)

    experiments: list[dict[int, Run]] = []
    for run in runs:
        for members in experiments:
            if run.seed not in members and all(
                identity(other) == identity(run) and other.weights_sha256 != run.weights_sha256
                for other in members.values()
            ):
                members[run.seed] = run
                break
        else:
            experiments.append({run.seed: run})
    return experiments


def _same_in_paper(run: Run, classifier: str, protocol: str) -> dict[str, Estimate]:
    """The configs of the ADE-FewShot paper are named after their sources and depth."""
    settings = run.settings
    if settings.get("MODEL.BACKBONE.NAME") != "PaperResNet":
        return {}
    sources = settings.get("SUPERVISION.SOURCES") or []
    prefixes = {
        "all_classes": protocol == "all_classes",
        "protonet": classifier == "protonet",
        "joint": sources and not settings.get("SUPERVISION.CURRICULUM"),
    }
    words = [*filter(prefixes.get, prefixes), *(sources or ["baseline"])]
    config = f"paper/{'_'.join(map(str, words))}_R{settings.get('MODEL.RESNETS.DEPTH')}"
    figures: dict[str, Estimate] = {}
    for table in published_tables().values():
        for row in table.rows:
            if (row.config, row.classifier) == (config, classifier):
                figures |= _paper_figures(table.columns, row)
    return figures


def _compare(
    title: str, entries: list[_Entry], split: str, protocol: str, columns: list[str]
) -> Comparison:
    shots = sorted({parse_column(column)[1] for column in columns if column != BASE_VAL})
    extras = [DISJOINT, "top1_per_class"] if protocol != "episodes" else []
    columns = [
        *columns,
        *(f"{metric}@{shots[-1]}" for metric in extras),
        *(f"{metric}@{count}" for metric in (FROM_REFERENCE, FROM_CONTROL) for count in shots),
    ]
    results, marks = [], []
    for entry in entries:
        estimates = {column: entry.estimate(split, protocol, column) for column in columns}
        entry.line.ours = {column: value for column, value in estimates.items() if value}
        own = [row for count in shots for row in entry.results(split, protocol, count).values()]
        runs = [run for count in shots for run in entry.runs(count).values()]
        # A run that uses attributes or names also has rows without them.
        of_rows = {mark for row in own for mark in row.caveats}
        entry.line.marks = [
            mark
            for mark in dict.fromkeys(mark for run in runs for mark in run.caveats)
            if mark in of_rows or mark not in (USES_ATTRIBUTES, USES_NAMES)
        ]
        results += own
        marks += [entry.line.marks] if own else []
    shared = [mark for mark in next(iter(marks), []) if all(mark in other for other in marks)]
    lines = [entry.line for entry in entries]
    for line in lines:
        line.marks = [mark for mark in line.marks if mark not in shared]
    ways = {row.ways for row in results}
    if any(line.paper for line in lines) and ways - {PAPER_WAYS[protocol]}:
        shared.append(f"{_span(ways)}-way, not the paper's {PAPER_WAYS[protocol]}")
    filled = [
        key for key in columns if any(key in line.ours or key in line.paper for line in lines)
    ]
    return Comparison(title, _method(lines, results, protocol), shared, filled, lines)


def _details(entries: list[_Entry], labels: list[str], shots: int) -> list[RunDetails]:
    """One for each distinct label. The lines get the same facts, for the CSV."""
    details: dict[str, RunDetails] = {}
    for entry, label in zip(entries, labels, strict=True):
        if runs := list(entry.runs(shots).values()):
            reference = list(entry.reference.runs(shots).values()) if entry.reference else []
            own = describe_runs(label, runs, reference, entry.line.paper.get(BASE_VAL))
            entry.line.differences = own.differences or []
            others = {name: value for name, value in own.base_val.items() if name != "top1"}
            entry.line.ours |= {f"{BASE_VAL}_{name}": value for name, value in others.items()}
            first = details.setdefault(label, own)
            first.paper = first.paper or own.paper
    return list(details.values())


def _span(values: set[int]) -> str:
    return f"{min(values):,}" + (f" to {max(values):,}" if len(values) > 1 else "")


def _method(lines: list[Line], results: list[ResultRow], protocol: str) -> list[str]:
    if not results:
        return []
    unit = "episodes" if protocol == "episodes" else "support draws"
    seeds = {estimate.seeds for line in lines for estimate in line.ours.values()}
    task = f"{_span({row.ways for row in results})}-way, {_span({row.trials for row in results})}"
    if seeds == {1}:
        return [f"{task} {unit}, one seed: the intervals leave out the noise of training."]
    mixed = f", or over {unit} where a row has one" if 1 in seeds else ""
    return [f"{task} {unit}, {_span(seeds)} seeds: the intervals are over seeds{mixed}."]
