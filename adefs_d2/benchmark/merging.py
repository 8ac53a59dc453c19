"""`--merge`: a table that makes one class of several, such as a name and its misspellings."""

from pathlib import Path

from adefs_d2.benchmark.class_tables import ids_by_name, read_class_column
from adefs_d2.common.errors import UserError, some_of
from adefs_d2.sources import ClassInfo, LabelledImage


def merge_classes(
    table: Path, classes: dict[int, ClassInfo], images: list[LabelledImage]
) -> dict[int, tuple[ClassInfo, ClassInfo]]:
    """Change `classes` and `images` in place. Returns, by its id, each old class with its new one.

    A name in the column `into` that no class has becomes a new class.
    """
    before, find = dict(classes), ids_by_name(classes.values())
    targets: dict[int, int] = {}
    for class_id, name in read_class_column(table, "into", before.values()).items():
        if not name:
            continue
        if not find(name):
            new_id = max(classes) + 1
            classes[new_id] = ClassInfo(new_id, name)
            find = ids_by_name(classes.values())
        if len(matches := find(name)) > 1:
            raise UserError(f"{table}: {name!r} names classes {some_of(matches)}. Use a new name.")
        if matches[0] != class_id:
            targets[class_id] = matches[0]
    if chained := [before[key].name for key in targets if key in targets.values()]:
        raise UserError(
            f"{table}: {some_of(chained)} is both merged and merged into. Name the final class."
        )
    for image in images:
        for item in image.segments:
            item.class_id = targets.get(item.class_id, item.class_id)
        for part in image.parts:
            part.class_id = targets.get(part.class_id, part.class_id)
            part.owner_class_id = targets.get(part.owner_class_id, part.owner_class_id)
    return {old: (classes.pop(old), classes[new]) for old, new in targets.items()}
