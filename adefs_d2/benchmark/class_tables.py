"""Tables with a row for each class: the shipped, model-labelled ones and the user's own."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from adefs_d2.common.errors import UserError, some_of
from adefs_d2.common.tables import read_table
from adefs_d2.sources.class_names import class_key
from adefs_d2.sources.records import ClassInfo

TABLES = Path(__file__).parent / "tables"
logger = logging.getLogger(__name__)


def _plain(name: str) -> str:
    return class_key(name.replace("_", " "))


def ids_by_name(classes: Iterable[ClassInfo]) -> Callable[..., list[int]]:
    """Finds the classes with a name, else (or `loosely`, also) those with it before a comma."""
    by_name, by_first_name = defaultdict(list), defaultdict(list)
    for item in classes:
        by_name[_plain(item.name)].append(item.id)
        by_first_name[_plain(item.name.partition(",")[0])].append(item.id)

    def find(name: str, loosely: bool = False) -> list[int]:
        exact, loose = by_name[_plain(name)], by_first_name[_plain(name)]
        return exact + loose if loosely else exact or loose

    return find


def read_class_column(path: Path, column: str, classes: Iterable[ClassInfo]) -> dict[int, str]:
    """A column of the user's table by class id. Rows name their class by `id` or by `name`."""
    classes = list(classes)
    ids, find = {item.id for item in classes}, ids_by_name(classes)
    values: dict[int, str] = {}
    unknown = []
    for line, row in read_table(path, column):
        where, name = f"{path}, line {line}", row.get("name", "")
        matches = find(name) if name else []
        if text := row.get("id"):
            if not re.fullmatch(r"\d+([.,]0{1,2})?", text):
                raise UserError(f"{where}: the id {text!r} is not a whole number.")
            class_id = int(re.split("[.,]", text)[0])
            if matches and class_id not in find(name, loosely=True):
                raise UserError(f"{where}: {name!r} has the id {matches[0]}, not {class_id}.")
            matches = [class_id] if class_id in ids else []
        elif not name:
            raise UserError(f"{where}: the row needs its class's `name` or `id`.")
        if len(matches) > 1:
            raise UserError(
                f"{where}: {name!r} names classes {some_of(matches)}. Add an id column."
            )
        if not matches:
            unknown.append(name or text)
        elif values.setdefault(matches[0], row[column]) != row[column]:
            raise UserError(f"{where}: {name or text!r} already has a different row.")
    if not values:
        raise UserError(f"{path} names no class of this dataset: {some_of(unknown) or 'no rows'}.")
    if unknown:
        logger.warning("%s names classes that the dataset lacks: %s", path, some_of(unknown))
    return values


def shipped_column(table: str, column: str, dataset: str, classes: Iterable[ClassInfo]) -> dict:
    """ADE's rows match by id, as its names repeat. COCO's match by name, as exports renumber."""
    rows = [row for _, row in read_table(TABLES / table, column) if row["dataset"] == dataset]
    if dataset == "ade":
        by_id = {int(row["id"]): row[column] for row in rows}
        return {item.id: by_id[item.id] for item in classes if item.id in by_id}
    by_name = {_plain(row["name"]): row[column] for row in rows}
    return {item.id: by_name[key] for item in classes if (key := _plain(item.name)) in by_name}


def stuff_class_ids(dataset: str, classes: Iterable[ClassInfo]) -> set[int]:
    """The classes that the shipped table calls stuff. Only ADE20K's layout has any."""
    rows = [row for _, row in read_table(TABLES / "ade_stuff.csv", "name")]
    if dataset == "ade":
        return {int(row["id"]) for row in rows}
    names = {row["name"] for row in rows} if dataset == "generated" else set()
    return {item.id for item in classes if item.name in names}


def attribute_vectors(cells: dict[int, str]) -> tuple[list[str], dict[int, list[float]]]:
    """The vocabulary, and a 0/1 vector for each class that has attributes."""
    named = {
        class_id: {_plain(name) for name in re.split("[;,|\n]", cell)} - {""}
        for class_id, cell in cells.items()
    }
    vocabulary = sorted(set().union(*named.values()))
    return vocabulary, {
        class_id: [float(name in names) for name in vocabulary]
        for class_id, names in named.items()
        if names
    }
