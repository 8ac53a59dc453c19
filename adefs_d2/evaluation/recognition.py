"""How a recogniser did on labelled photos: the figures, as a table and as JSON."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from adefs_d2.evaluation.detection import FindingScores
from adefs_d2.evaluation.results_text import aligned
from adefs_d2.sources.records import Box, LabelledImage

SHOWN_CONFUSIONS = 10


@dataclass
class ClassScore:
    """Counts of the objects that truly are of one class."""

    taught: bool
    objects: int = 0
    right: int = 0  # given their class or, if it was not taught, called unknown
    unknown: int = 0
    nearest_right: int = 0  # their class came first, even if they were called unknown

    @property
    def accuracy(self) -> float | None:
        return _share(self.right, self.objects)


@dataclass(frozen=True)
class Mistake:
    """An object that got another label than its own."""

    image: LabelledImage
    box: Box | None  # None for the whole image
    truth: str
    label: str | None  # None if it was called unknown
    nearest: str
    probability: float  # of the nearest class
    familiarity: float


@dataclass(frozen=True)
class Evaluation:
    """It prints as a table. Shares run from 0 to 1, and are None where there is no object."""

    classes: dict[str, ClassScore]  # the taught ones first
    mistakes: list[Mistake]
    unknown_below: float
    taught_photos: int  # left out, since the recogniser has seen them
    left_out: dict[str, int]  # what else was not used, by reason
    finding: FindingScores | None = None  # with no boxes given

    @property
    def known(self) -> ClassScore:
        """The sum over the classes that were taught."""
        return self._total(taught=True)

    @property
    def strangers(self) -> ClassScore:
        """The sum over the other classes, whose right answer is unknown."""
        return self._total(taught=False)

    @property
    def accuracy(self) -> float | None:
        """Over the objects of taught classes. One that is called unknown is wrong."""
        return self.known.accuracy

    @property
    def mean_class_accuracy(self) -> float | None:
        shares = [s.right / s.objects for s in self.classes.values() if s.taught and s.objects]
        return _share(sum(shares), len(shares))

    @property
    def confusions(self) -> list[tuple[str, str, int]]:
        """(true class, given label, count), commonest first."""
        pairs = Counter((item.truth, item.label) for item in self.mistakes if item.label)
        return [(truth, label, count) for (truth, label), count in pairs.most_common()]

    def as_dict(self) -> dict[str, Any]:
        known, strangers = self.known, self.strangers
        return {
            "objects": known.objects,
            "accuracy": self.accuracy,
            "mean_class_accuracy": self.mean_class_accuracy,
            "nearest_class_accuracy": _share(known.nearest_right, known.objects),
            "known_called_unknown": known.unknown,
            "strangers": strangers.objects,
            "strangers_called_unknown": strangers.unknown,
            "unknown_below": self.unknown_below,
            "taught_photos": self.taught_photos,
            "left_out": self.left_out,
            "classes": {
                name: asdict(score) | {"accuracy": score.accuracy}
                for name, score in self.classes.items()
            },
            "confusions": [
                {"truth": truth, "label": label, "count": count}
                for truth, label, count in self.confusions
            ],
            "mistakes": [vars(item) | {"image": item.image.name} for item in self.mistakes],
            "finding": self.finding and self.finding.as_dict(),
        }

    def table(self) -> list[list[str]]:
        """A heading, and a row for each class."""
        rows = [["class", "objects", "right", "accuracy", "called unknown"]]
        for name, score in self.classes.items():
            counts = str(score.objects), str(score.right)
            title = name if score.taught else f"{name} (not taught)"
            rows.append([title, *counts, _percent(score.accuracy), str(score.unknown)])
        return rows

    def figures(self) -> dict[str, str]:
        """The headline figures in words, by title."""
        known, strangers, figures = self.known, self.strangers, {}
        if known.objects:
            figures["Accuracy"] = _part_of(known.right, known.objects)
            figures["Mean of the classes"] = _percent(self.mean_class_accuracy)
            figures["Known objects called unknown"] = _part_of(known.unknown, known.objects)
            figures["Nearest class right"] = _part_of(known.nearest_right, known.objects)
        if strangers.objects:
            figures["Other objects called unknown"] = _part_of(strangers.unknown, strangers.objects)
        return figures | {"Photos left out because they were taught": str(self.taught_photos)}

    def __str__(self) -> str:
        lines = aligned(self.table()) + [f"{key}: {text}" for key, text in self.figures().items()]
        if confusions := self.confusions:
            lines.append("Confusions:")
            lines += [f"  {a} taken for {b}: {n}" for a, b, n in confusions[:SHOWN_CONFUSIONS]]
            if rest := confusions[SHOWN_CONFUSIONS:]:
                lines.append(f"  and {len(rest)} rarer ones")
        if self.finding:
            lines += ["", "Finding them with no boxes given:", str(self.finding)]
        return "\n".join(lines)

    def _total(self, *, taught: bool) -> ClassScore:
        scores = [score for score in self.classes.values() if score.taught == taught]
        fields = ("objects", "right", "unknown", "nearest_right")
        return ClassScore(taught, *(sum(getattr(s, name) for s in scores) for name in fields))


def score_classes(
    outcomes: Mapping[tuple[str, str, bool], int], labels: Sequence[str]
) -> dict[str, ClassScore]:
    """From the count of each (true class, nearest class, whether it was called unknown)."""
    scores = {label: ClassScore(taught=True) for label in labels}
    for (truth, nearest, is_unknown), count in outcomes.items():
        score = scores.setdefault(truth, ClassScore(taught=False))
        score.objects += count
        score.unknown += count * is_unknown
        score.nearest_right += count * (nearest == truth)
        score.right += count * (nearest == truth and not is_unknown if score.taught else is_unknown)
    return scores


def _share(part: float, whole: int) -> float | None:
    return part / whole if whole else None


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _part_of(part: int, whole: int) -> str:
    return f"{_percent(_share(part, whole))} ({part:,} of {whole:,})"
