"""What a recogniser remembers of its examples, so that it can change without their images."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from msgspec import Struct
from torch import Tensor

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import sha256
from adefs_d2.sources.class_names import class_key
from adefs_d2.sources.records import Box, LabelledImage

MAX_EXAMPLES = 5000  # the fit holds several matrices of examples by examples
HASH_DIGITS = 16


class Example(Struct, frozen=True, omit_defaults=True):
    """One taught box or whole image."""

    label: str
    file: str  # its name, without the folder
    box: Box | None = None  # None for the whole image
    photo: str = ""  # a hash of the image
    # Format 1 has no hash of the image alone: this is its hash of the image, the box and a label,
    # with that label.
    joint_hash: tuple[str, str] | None = None

    @property
    def name(self) -> str:
        """Such as `lake.jpg [40, 60, 200, 150]`."""
        return f"{self.file} {list(self.box)}" if self.box else self.file

    @property
    def id(self) -> str:
        """Names it in `adefs show` and `adefs edit`, and stays as it is through any edit."""
        return sha256(f"{self.photo or self.joint_hash} {self.box}".encode())[:8]


@dataclass(frozen=True)
class ExampleSet:
    """The examples, with a row for each in every one of `tensors`.

    Those are "pooled" and "summaries", and whatever a part of the recogniser keeps for each
    example. `labels` are the classes in the order of the probabilities.
    """

    items: list[Example]
    tensors: Mapping[str, Tensor]
    labels: list[str]

    @classmethod
    def of(
        cls, items: Sequence[Example], tensors: Mapping[str, Tensor], order: Sequence[str] = ()
    ) -> "ExampleSet":
        """The classes of `order` that have examples come first, then the others as they are met."""
        used = dict.fromkeys(item.label for item in items)
        labels = dict.fromkeys([*(label for label in order if label in used), *used])
        return cls(list(items), tensors, list(labels))

    @property
    def counts(self) -> dict[str, int]:
        """The number of examples of each class."""
        counts = Counter(item.label for item in self.items)
        return {label: counts[label] for label in self.labels}

    @property
    def classes(self) -> Tensor:
        """Each example's place in `labels`."""
        numbers = {label: number for number, label in enumerate(self.labels)}
        return torch.tensor([numbers[item.label] for item in self.items])

    @property
    def photos(self) -> Tensor:
        """A number for each example, which the boxes of one photo share."""
        numbers: dict[str, int] = {}
        photos = (item.photo or (item.file if item.box else item.id) for item in self.items)
        return torch.tensor([numbers.setdefault(photo, len(numbers)) for photo in photos])

    def only(self, kept: Mapping[int, Example], order: Sequence[str] = ()) -> "ExampleSet":
        """The rows that are keys of `kept`, with its examples, which may have other labels."""
        tensors = {name: rows[list(kept)] for name, rows in self.tensors.items()}
        return self.of(list(kept.values()), tensors, order or self.labels)

    def extended(self, items: Sequence[Example], tensors: Mapping[str, Tensor]) -> "ExampleSet":
        """With more examples, which must bring every tensor that the present ones have."""
        if missing := self.tensors.keys() - tensors.keys():
            raise UserError(
                f"This recogniser keeps {', '.join(sorted(missing))} for each example, which this "
                "adefs cannot compute. Upgrade adefs_d2, or teach anew."
            )
        joined = {name: torch.cat([rows, tensors[name]]) for name, rows in self.tensors.items()}
        return self.of([*self.items, *items], joined, self.labels)

    def taught_from(self, image: LabelledImage, checksum: str) -> list[int]:
        """The rows of the examples that came from this image, under whatever file name."""
        rows = list(self._rows_by_photo.get(checksum[:HASH_DIGITS], ()))
        for (box, label), rows_by_hash in self._rows_by_joint_hash.items():
            box = box or (0, 0, image.width, image.height)
            rows += rows_by_hash.get(sha256(f"{checksum} {box} {label}".encode())[:HASH_DIGITS], ())
        return rows

    @cached_property
    def _rows_by_photo(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, item in enumerate(self.items):
            rows[item.photo].append(row)
        return rows

    @cached_property
    def _rows_by_joint_hash(self) -> dict[tuple[Box | None, str], dict[str, list[int]]]:
        rows: dict[tuple[Box | None, str], dict[str, list[int]]] = defaultdict(dict)
        for row, item in enumerate(self.items):
            if item.joint_hash:
                joint_hash, label = item.joint_hash
                rows[item.box, label].setdefault(joint_hash, []).append(row)
        return rows


def known_spelling(name: str, labels: Sequence[str]) -> str | None:
    """The label that `name` means. An equal one wins, since format 1 could hold `ani` and `Ani`."""
    key = class_key(name)
    alike = (label for label in labels if class_key(label) == key)
    return name if name in labels else next(alike, None)


def check_limit(count: int) -> None:
    """Refuse more examples than a recogniser can hold."""
    if count > MAX_EXAMPLES:
        raise UserError(
            f"{count:,} examples are past a recogniser's limit of {MAX_EXAMPLES:,}. "
            "Keep fewer of each class, as --shots does."
        )
