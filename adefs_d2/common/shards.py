"""One of several runs that divide a list of photos, and the names that keep their results apart."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from adefs_d2.common.errors import UserError

_TAG = re.compile(r"\.shard-\d+-of-\d+(\.|$)")


@dataclass(frozen=True)
class Shard:
    """Takes every `count`th photo, so that large and small ones spread evenly."""

    number: int  # from 1
    count: int

    @classmethod
    def parse(cls, text: object) -> Self:
        """From "I/N"."""
        if not (match := re.fullmatch(r"(\d+)/(0*[1-9]\d*)", str(text))):
            raise UserError(f"A shard must be I/N, such as 2/8 for the second of 8, not {text!r}.")
        number, count = map(int, match.groups())
        if not 1 <= number <= count:
            raise UserError(
                f"There is no shard {text}: they count from 1/{count} to {count}/{count}."
            )
        return cls(number, count)

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"

    def places(self, start: int, total: int) -> range:
        """Its own among `total` photos that follow `start` others."""
        return range((self.number - 1 - start) % self.count, total, self.count)

    @property
    def tag(self) -> str:
        """For file names. It is padded, so that they sort in order."""
        return f".shard-{self.number:0{len(str(self.count))}}-of-{self.count}"

    def tagged(self, output: Path) -> Path:
        """What this shard writes in place of `output`, which all shards are given."""
        if output.name in ("", ".."):
            raise UserError(f"Shards add their numbers to an output's name, and {output} has none.")
        return output.with_stem(output.stem + self.tag)


def is_shard_result(path: Path) -> bool:
    """Whether the name is that of some shard's output or picture."""
    return bool(_TAG.search(path.name))
