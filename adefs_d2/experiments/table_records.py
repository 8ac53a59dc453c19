"""What `adefs reproduce` leaves for the report: which evaluation fills which cells of a table."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import read_json, write_json

RECORDS = "tables"


class TableRecord(Struct):
    """One table at one seed, stored as a small file in the output folder's `tables`."""

    table: str
    variant: str  # equal in two records only if they differ in nothing but the seed
    seed: int
    changes: list[str]  # from the shipped configs, as `KEY VALUE`
    evaluations: dict[str, str]  # run name: folder, relative to the output folder

    def write(self, output: Path) -> None:
        name = f"{self.table}-{self.variant}-seed{self.seed}.json"
        write_json(output / RECORDS / name, msgspec.to_builtins(self))


def read_records(output: Path) -> Iterator[TableRecord]:
    """The records that `adefs reproduce` left in its output folder."""
    for path in sorted(output.glob(f"{RECORDS}/*-seed*.json")):
        try:
            yield msgspec.convert(read_json(path), TableRecord)
        except msgspec.ValidationError as error:
            raise UserError(f"{path} is damaged ({error}). Run `adefs reproduce` again.") from error
