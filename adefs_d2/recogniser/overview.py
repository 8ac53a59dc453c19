"""What a recogniser holds, and which of its examples look wrong."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from adefs_d2.common.errors import some_of
from adefs_d2.evaluation.results_text import aligned
from adefs_d2.recogniser.examples import Example, ExampleSet
from adefs_d2.recogniser.fitting import DistinctExamples, Unrelated
from adefs_d2.recogniser.names import Names

MIX_NAMES = {
    "pooled": "pooled over the object",
    "summary": "the trunk's summary of the view",
    "both": "pooled over the object, and the trunk's summary of the view",
}


@dataclass(frozen=True)
class LeaveOneOut:
    """How the examples fare when each is left out. Near copies go together, and count as one."""

    distinct: dict[str, int]  # by class, the examples that are not near copies of one another
    right: dict[str, int]  # of those. A class that has only one cannot be tested, and is absent
    mistakes: list[tuple[Example, str]]  # with the label that each was given, the clearest first

    @property
    def tested(self) -> int:
        return sum(self.distinct[label] for label in self.right)

    @property
    def accuracy(self) -> float | None:
        return sum(self.right.values()) / self.tested if self.tested else None


def leave_one_out(
    examples: ExampleSet, unrelated: Unrelated, mix: str, names: Tensor | None = None
) -> LeaveOneOut:
    """With the classifier's features, `mix`, and any vectors of the classes' `names`."""
    distinct, labels = DistinctExamples(examples, unrelated, names), examples.labels
    groups = distinct.testable.nonzero()[:, 0].tolist()
    scores, guesses = distinct.left_out_scores(mix).max(dim=1)
    right, missed = Counter[str](), {}
    for place in scores.argsort(descending=True).tolist():
        label, guess = labels[distinct.classes[groups[place]]], labels[guesses[place]]
        right[label] += guess == label
        if guess != label:
            missed[groups[place]] = label, guess
    # If all of a class are missed, the least doubtful one only lacked a sound classmate.
    spared = {label: group for group, (label, _) in missed.items() if not right[label]}
    mistakes = [
        (examples.items[row], guess)
        for group, (label, guess) in missed.items()
        if spared.get(label) != group
        for row in (distinct.groups == group).nonzero()[:, 0].tolist()
    ]
    counts = Counter(labels[number] for number in distinct.classes.tolist())
    return LeaveOneOut(dict(counts), dict(right), mistakes)


@dataclass(frozen=True)
class Overview:
    """What `adefs show` prints: as a string, or `as_dict` for JSON."""

    examples: ExampleSet
    trial: LeaveOneOut
    mix: str
    encoders: Sequence[str] = ()  # the further ones' names
    names: Names | None = None
    trust: Mapping[str, float] = field(default_factory=dict)  # in the name of each taught class

    @property
    def classes(self) -> dict[str, int]:
        """The number of examples of each class."""
        return dict.fromkeys(self.names.labels if self.names else (), 0) | self.examples.counts

    @property
    def suspicious(self) -> list[tuple[Example, str]]:
        """The examples that the others take for another class, with that class."""
        return self.trial.mistakes

    def as_dict(self) -> dict[str, Any]:
        def record(item: Example) -> dict[str, Any]:
            return {"id": item.id, "label": item.label, "file": item.file, "box": item.box}

        return {
            "classes": self.classes,
            "features": self.mix,
            "encoders": list(self.encoders),
            "names": self.names
            and {
                label: {
                    "text": ", ".join(self.names.phrases(label)),
                    "trust": self.trust.get(label),
                }
                for label in self.names.labels
            },
            "leave_one_out": {"tested": self.trial.tested, "accuracy": self.trial.accuracy},
            "suspicious": [record(item) | {"taken_for": to} for item, to in self.suspicious],
            "examples": list(map(record, self.examples.items)),
        }

    def __str__(self) -> str:
        order = {label: place for place, label in enumerate(self.classes)}
        items = sorted(self.examples.items, key=lambda item: order[item.label])
        listing = aligned([("id", "class", "example"), *((i.id, i.label, i.name) for i in items)])
        return "\n".join([*listing, "", self.summary(len(self.suspicious))])

    def summary(self, most_suspicious: int = 8) -> str:
        """The table of classes and the first suspicious examples, without the list of all."""
        trial, rows = self.trial, [["class", "examples", "right when left out"]]
        for label, count in self.classes.items():
            right, distinct = trial.right.get(label), trial.distinct.get(label)
            rows.append([label, str(count), "-" if right is None else f"{right} of {distinct}"])
        if self.names:
            rows[0] += ["name trusted", "description"]
            for row in rows[1:]:
                trust = f"{self.trust[row[0]]:.0%}" if row[0] in self.trust else "untested"
                row += [trust, self.names.descriptions.get(row[0], "")]
        lines = [*aligned(rows), f"Features: {'; '.join([MIX_NAMES[self.mix], *self.encoders])}"]
        if copies := len(self.examples.items) - sum(trial.distinct.values()):
            lines.append(f"Near copies, which count as one with their original: {copies}")
        if trial.accuracy is None:
            has_two = len(trial.distinct) > 1
            need = "a class has two distinct examples" if has_two else "there are two classes"
            lines.append(f"Leave-one-out accuracy: not known until {need}")
        else:
            share = f"{trial.accuracy:.1%} ({sum(trial.right.values())} of {trial.tested})"
            lines.append(f"Leave-one-out accuracy: {share}")
        if self.suspicious:
            doubts = (f"  {i.id}  {i.name}: {i.label}, taken for {to}" for i, to in self.suspicious)
            lines += ["Suspicious examples:", some_of(doubts, most_suspicious, "\n")]
        return "\n".join(lines)
