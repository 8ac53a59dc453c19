"""What ADE20K's three distributions share."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import walk_files
from adefs_d2.sources.base import Task
from adefs_d2.sources.records import ClassInfo, Part

# What objects of the wrong shape raise in `classes_of` and `parts_of`.
LABEL_FAULTS = (ValueError, KeyError, TypeError, AttributeError, OverflowError)


def list_images(root: Path, folders: list[Path], companions: list[str]) -> list[Task]:
    """A task for each image, with its label files. A file that is absent fails when read."""
    photographs: dict[Path, Path] = {}
    for path in (path for folder in folders if folder.is_dir() for path in walk_files(folder)):
        if path.name.endswith("_seg.png"):
            stem = path.with_name(path.name.removesuffix("_seg.png"))
            photographs.setdefault(stem, stem.with_name(f"{stem.name}.jpg"))
        elif path.suffix.lower() in (".jpg", ".jpeg"):
            photographs[path.with_suffix("")] = path
    if not photographs:
        raise UserError(f"{folders[0]} has no ADE20K images (.jpg beside _seg.png).")
    by_name: dict[str, Path] = {}
    for stem in photographs:
        if (first := by_name.setdefault(stem.name, stem)) != stem:
            raise UserError(f"{stem.name} is in both {first.parent} and {stem.parent}. Keep one.")
    return [
        Task(
            photograph.relative_to(root).as_posix(),
            (photograph, *(stem.with_name(stem.name + ending) for ending in companions)),
        )
        for stem, photograph in photographs.items()
    ]


def as_list(value: Any) -> list[Any]:
    """MATLAB's export writes a list of one as the bare value, and an absent one as [] or null."""
    return value if isinstance(value, list) else [] if value is None else [value]


def scene_name(scene: Any) -> str:
    """The most specific of an image's scene names."""
    return " ".join(str(name).replace("_", " ") for name in as_list(scene)[-1:])


def classes_of(objects: Iterable[Mapping[str, Any]]) -> list[ClassInfo]:
    """The classes that an image's objects name, with their WordNet chains."""
    classes = {}
    for item in objects:
        chain = [str(concept) for concept in as_list(item.get("hypernym"))[::-1] if concept]
        classes[int(item["name_ndx"])] = ClassInfo(
            int(item["name_ndx"]), item["name"].strip(), chain
        )
    return list(classes.values())


def parts_of(objects: list[Mapping[str, Any]], owner_key: str) -> list[Part]:
    """The first-level parts among the objects of the 2021 release or its Parquet copy."""
    by_id = {item["id"]: item for item in objects}
    parts = []
    for item in objects:
        relations, polygon = item.get("parts") or {}, item.get("polygon") or {}
        xs, ys = as_list(polygon.get("x")), as_list(polygon.get("y"))
        if relations.get("part_level") != 1 or not xs or not ys:
            continue
        left, top = int(min(xs)), int(min(ys))
        box = (left, top, int(max(xs)) - left + 1, int(max(ys)) - top + 1)
        parts += [
            Part(int(item["name_ndx"]), int(by_id[owner]["name_ndx"]), box)
            for owner in as_list(relations.get(owner_key))
            if owner in by_id
        ]
    return parts
