"""A recogniser's answer for one image or box, and answers as JSON, CSV or text."""

import json
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, fields
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from adefs_d2.common.errors import UserError, some_of
from adefs_d2.common.files import atomic_write
from adefs_d2.common.tables import write_table
from adefs_d2.sources.records import Box, LabelledImage, Segment

UNKNOWN_BELOW = 0.05


def check_options(top_k: int, unknown_below: float) -> None:
    if top_k < 1 or not 0 <= unknown_below <= 1:
        raise UserError("top_k must be at least 1, and unknown_below from 0 to 1.")


def first_synonym(name: str) -> str:
    """ADE20K's and WordNet's names list their synonyms, which would crowd out the other words."""
    return name if name.startswith("[") else name.partition(", ")[0]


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

    @classmethod
    def of(
        cls,
        image: LabelledImage,
        segment: Segment,
        labels: Sequence[str],
        probabilities: np.ndarray,
        familiarity: float,
        top_k: int,
        unknown_below: float,
    ) -> "Prediction":
        """From a model's numbers for one of the image's segments."""
        best = np.argsort(-probabilities, kind="stable")[:top_k].tolist()
        top = tuple(Guess(labels[n], round(float(probabilities[n]), 6)) for n in best)
        familiarity, box = round(familiarity, 6), None if image.is_whole else segment.box
        label = top[0].label if familiarity >= unknown_below else None
        return cls(image.name, box, segment.id, label, familiarity, top)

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
        line = f"{place}: {self.caption}, familiarity {self.familiarity:.2f}"
        return "\n".join([line, *detail_lines(self.details)])

    @property
    def words(self) -> dict[str, list[str]]:
        """The `details` as text, likeliest or coarsest first. Masks are left out."""
        return detail_words(self.details)

    def as_dict(self) -> dict[str, Any]:
        """Its record in the JSON output."""
        record = asdict(self)
        details = record.pop("details")
        return record | {name: value for name, value in details.items() if name not in record}

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> "Prediction":
        """The inverse of `as_dict`."""
        details = dict(record)
        own = {item.name: details.pop(item.name) for item in fields(cls) if item.name != "details"}
        own["box"] = own["box"] and tuple(own["box"])
        own["top"] = tuple(Guess(**guess) for guess in own["top"])
        return cls(**own, details=details)


def detail_words(details: dict[str, Any]) -> dict[str, list[str]]:
    """A checkpoint's other heads as text."""

    def as_words(value: Any) -> list[str]:
        items = value if isinstance(value, list | dict) else [value]
        texts = (item["label"] if isinstance(item, dict) else str(item) for item in items)
        return list(map(first_synonym, texts))

    return {name: as_words(value) for name, value in details.items() if name != "mask"}


def detail_lines(details: dict[str, Any]) -> list[str]:
    """The same as indented lines."""
    return [
        f"  {name}: {some_of(words, 6) or 'none'}" for name, words in detail_words(details).items()
    ]


def write_as_json(path: Path, records: Iterable[dict[str, Any]]) -> None:
    """A list of what `as_dict` gives, written as it comes."""
    with atomic_write(path) as stream:
        stream.write(b"[")
        for place, record in enumerate(records):
            text = textwrap.indent(json.dumps(record, indent=1), " ")
            stream.write(f"{',' if place else ''}\n{text}".encode())
        stream.write(b"\n]\n")


def write_as_csv(path: Path, records: Iterable[dict[str, Any]]) -> None:
    """The same as a table. Without records, it has only the headings that every table has."""
    predictions = map(Prediction.from_dict, records)
    header = ["image", "x", "y", "width", "height", "annotation_id", "label", "familiarity"]
    if not (first := next(predictions, None)):
        write_table(path, header, [])
        return
    for rank in range(1, len(first.top) + 1):
        header += [f"label_{rank}", f"probability_{rank}"]
    rows = (
        [
            item.image,
            *(item.box or [None] * 4),
            item.annotation_id,
            item.label,
            item.familiarity,
            *(cell for guess in item.top for cell in (guess.label, guess.probability)),
            *(";".join(words) for words in item.words.values()),
        ]
        for item in chain([first], predictions)
    )
    write_table(path, [*header, *first.words], rows)


WRITERS = {"json": write_as_json, "csv": write_as_csv}
