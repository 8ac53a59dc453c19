"""A recogniser's answer for one image or box, and answers as JSON, CSV or text."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from adefs_d2.common.errors import some_of
from adefs_d2.common.files import write_json
from adefs_d2.common.tables import write_table
from adefs_d2.sources.records import Box

UNKNOWN_BELOW = 0.05


@dataclass(frozen=True)
class Guess:
    """One of the likeliest classes."""

    label: str
    probability: float  # given that the object is of one of the classes


@dataclass(frozen=True)
class Prediction:
    """The answer for one image or box."""

    image: str  # its path, or "image N" for one in memory
    box: Box | None  # x, y, width, height; None for the whole image
    annotation_id: int | None  # from a COCO file
    label: str | None  # None if unknown
    familiarity: float  # about this share of the classes' true members looks less familiar
    top: tuple[Guess, ...]  # best first, also when unknown
    details: dict[str, Any] = field(default_factory=dict, hash=False)  # a checkpoint's other heads

    @property
    def probability(self) -> float:
        return self.top[0].probability

    @property
    def caption(self) -> str:
        if self.label is None:
            return f"unknown (nearest: {self.top[0].label})"
        return f"{self.label} {min(self.probability, 0.99):.0%}"  # rounding is not certainty

    def __str__(self) -> str:
        place = f"{self.image} {list(self.box)}" if self.box else self.image
        lines = [f"{place}: {self.caption}, familiarity {self.familiarity:.2f}"]
        lines += [f"  {name}: {some_of(words, 6) or 'none'}" for name, words in self.words.items()]
        return "\n".join(lines)

    @property
    def words(self) -> dict[str, list[str]]:
        """The `details` as text, likeliest or coarsest first. Masks are left out."""

        def as_words(value: Any) -> list[str]:
            items = value if isinstance(value, list | dict) else [value]
            return [item["label"] if isinstance(item, dict) else str(item) for item in items]

        return {name: as_words(value) for name, value in self.details.items() if name != "mask"}

    def as_dict(self) -> dict[str, Any]:
        """Its record in the JSON output."""
        record = asdict(self)
        details = record.pop("details")
        return record | {name: value for name, value in details.items() if name not in record}


def write_as_json(path: Path, predictions: Sequence[Prediction]) -> None:
    write_json(path, [prediction.as_dict() for prediction in predictions])


def write_as_csv(path: Path, predictions: Sequence[Prediction]) -> None:
    header = ["image", "x", "y", "width", "height", "annotation_id", "label", "familiarity"]
    for rank in range(1, len(predictions[0].top) + 1):
        header += [f"label_{rank}", f"probability_{rank}"]
    header += predictions[0].words
    rows = [
        [
            item.image,
            *(item.box or [None] * 4),
            item.annotation_id,
            item.label,
            item.familiarity,
            *(cell for guess in item.top for cell in (guess.label, guess.probability)),
            *(";".join(words) for words in item.words.values()),
        ]
        for item in predictions
    ]
    write_table(path, header, rows)


WRITERS = {".json": write_as_json, ".csv": write_as_csv}
