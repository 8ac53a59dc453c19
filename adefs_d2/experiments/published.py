"""The papers' tables: their rows, the config of each, and the authors' figures."""

from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from adefs_d2.common.errors import UserError

BASE_VAL = "base_val"


class PublishedRow(Struct, forbid_unknown_fields=True):
    """One row of a paper's table: the config that trains it, and the authors' figures."""

    label: str
    config: str
    settings: dict[str, Any] = {}
    classifier: str = "linear"
    group: str = ""  # a heading for this row and those below it
    reference: bool = False
    control: bool = False
    share: int = 0  # of labels, in percent
    paper: list[float | None] = []
    paper_ci95: list[float | None] = []


class QuotedRow(Struct, forbid_unknown_fields=True):
    """Figures that a paper repeats from another one. Nothing is trained for them."""

    label: str
    paper: list[float | None]
    paper_ci95: list[float | None] = []
    uses: str = ""  # beside images


class PublishedTable(Struct, forbid_unknown_fields=True):
    """One table or figure of a paper. The head of published_tables.yaml explains the fields."""

    title: str
    note: str
    columns: list[str]
    rows: list[PublishedRow]
    quoted: list[QuotedRow] = []
    dataset: Literal["ade", "cub", "sun"] = "ade"
    protocol: Literal["paper", "all_classes", "episodes"] = "paper"
    chart: Literal["bars", "shares"] | None = None

    @property
    def shots(self) -> list[int]:
        return sorted({parse_column(column)[1] for column in self.columns if column != BASE_VAL})

    def settings(self, row: PublishedRow, shots: int) -> dict[str, Any]:
        """What a cell changes in its row's config. Episodes train once for each count of shots."""
        episodic = {"EPISODES.SHOTS": shots, "FEWSHOT.SHOTS": [shots]}
        return row.settings | (episodic if self.protocol == "episodes" else {})

    def run_name(self, row: PublishedRow, shots: int) -> str:
        """The same for all cells, of any table, that one evaluation fills."""
        changes = [f"{key}={value}" for key, value in self.settings(row, shots).items()]
        return " ".join([row.config, *changes])


def parse_column(column: str) -> tuple[str, int]:
    """The metric and the shots of `top1@5`."""
    metric, _, shots = column.partition("@")
    return metric, int(shots or 0)


@cache
def published_tables() -> dict[str, PublishedTable]:
    """Every table, by the name that `--tables` takes."""
    content = Path(__file__).with_name("published_tables.yaml").read_bytes()
    return msgspec.yaml.decode(content, type=dict[str, PublishedTable])


def choose_tables(names: list[str], datasets: set[str]) -> dict[str, PublishedTable]:
    """`all` is every table of the given datasets, and `2` is short for `table2`."""
    tables = published_tables()
    names = [f"table{name}" if name.isdigit() else name for name in names]
    for name in names:
        if name != "all" and name not in tables:
            raise UserError(
                f"--tables: there is no {name!r}. Choose from: all, {', '.join(tables)}."
            )
    return {
        name: table
        for name, table in tables.items()
        if name in names or ("all" in names and table.dataset in datasets)
    }
