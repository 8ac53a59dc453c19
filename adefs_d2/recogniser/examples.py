"""What a recogniser remembers of its examples, so that it can learn more without their images."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from msgspec import Struct
from torch import Tensor

from adefs_d2.common.errors import UserError, some_of

MAX_EXAMPLES = 5000  # the fit holds several matrices of examples by examples


class Example(Struct, frozen=True):
    label: str
    name: str  # of the file, without its folder
    key: str  # a hash of the image, the box and the label
    is_whole_image: bool


@dataclass
class ExampleSet:
    items: list[Example]
    pooled: Tensor  # (examples, D)
    summaries: Tensor

    @property
    def counts(self) -> dict[str, int]:
        """Classes keep the order in which they were first taught."""
        return dict(Counter(item.label for item in self.items))

    @property
    def classes(self) -> Tensor:
        numbers = {label: number for number, label in enumerate(self.counts)}
        return torch.tensor([numbers[item.label] for item in self.items])


def check_limit(count: int) -> None:
    if count > MAX_EXAMPLES:
        raise UserError(
            f"{count:,} examples are past a recogniser's limit of {MAX_EXAMPLES:,}. "
            "Keep fewer of each class."
        )


def check_two_classes(labels: Sequence[str]) -> None:
    if len(set(labels)) < 2:
        found = some_of(map(repr, set(labels))) or "none"
        raise UserError(f"A recogniser needs at least two classes, but the examples have {found}.")
