"""CSV files as spreadsheets save them, and as spreadsheets can safely open them."""

import codecs
import csv
import io
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import atomic_write, read_text


def read_table(path: Path, *columns: str) -> list[tuple[int, dict[str, str]]]:
    """(line number, row) below the first line that has one of `columns` among its headings.

    That line also settles the separator, which spreadsheets choose by locale.
    """
    lines = list(io.StringIO(read_text(path)))
    for number, line in enumerate(lines):
        start = line[: csv.field_size_limit()]
        for delimiter in ",;\t|":
            cells = next(csv.reader([start], delimiter=delimiter, skipinitialspace=True), [])
            header = [cell.strip().lower() for cell in cells]
            if set(columns) & set(header) and len(header) > 1 and not line.startswith("#"):
                return _read_rows(path, lines, number + 1, header, delimiter)
    raise UserError(f"{path} needs a heading row such as: name,{columns[0]}")


def _read_rows(
    path: Path, lines: list[str], first: int, header: list[str], delimiter: str
) -> list[tuple[int, dict[str, str]]]:
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise UserError(f"{path} has two columns called {repeated[0]!r}. Keep one.")
    rows = []
    reader = csv.reader(lines[first:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            number, cells = first + reader.line_num, [cell.strip() for cell in cells]
            if not any(cells) or [cell.lower() for cell in cells] == header:
                continue
            if any(cells[len(header) :]):
                raise UserError(
                    f"{path}, line {number}: more cells than headings. "
                    f"Put quotes around a cell that contains {delimiter!r}."
                )
            cells += [""] * (len(header) - len(cells))
            rows.append((number, dict(zip(header, cells, strict=False))))
    except csv.Error as error:
        raise UserError(f"{path}, line {first + reader.line_num}: {error}.") from error
    return rows


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write the rows as they come, atomically."""
    with atomic_write(path) as stream:
        writer = csv.writer(codecs.getwriter("utf-8")(stream))
        writer.writerows([_inert(cell) for cell in row] for row in chain([header], rows))


def _inert(cell: object) -> object:
    """A leading apostrophe stops a spreadsheet from running text as a formula."""
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{cell}"
    return cell
