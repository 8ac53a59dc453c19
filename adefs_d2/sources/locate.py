"""Finds the dataset that a path names: the path itself, a parent of it, or something in it."""

from collections.abc import Iterable
from pathlib import Path

from adefs_d2.common.errors import UserError, some_of
from adefs_d2.common.files import is_clutter
from adefs_d2.sources.base import SOURCES, Source, SourceOptions

SEARCH_DEPTH = 3


def open_source(path: Path, options: SourceOptions) -> Source:
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    # A linked file keeps its name: Hugging Face's cache links shards to files with no suffix.
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    for root in (path, *path.parents):
        for _, reader in _recognised([root]):
            if root == path or (reader.found_from_inside and path.is_dir()):
                return reader(root, path, options)
        _refuse_challenge_data([root])
    level = [path]
    for _ in range(SEARCH_DEPTH):
        level = [
            child
            for folder in level
            if folder.is_dir()
            for child in sorted(folder.iterdir())
            if not is_clutter(child.name)
        ]
        found = _recognised(level)
        if len(found) > 1:
            names = some_of(root for root, _ in found)
            raise UserError(f"{path} holds several datasets: {names}. Name one of them.")
        for root, reader in found:
            return reader(root, root, options)
        _refuse_challenge_data(level)
    raise UserError(
        f"{path} is not ADE20K (2016, 2021 or Parquet), a COCO or LVIS JSON file, CUB-200-2011 or "
        "SUN Attributes. Unpack an archive first. datasets/README.md shows the layouts."
    )


def _recognised(paths: Iterable[Path]) -> list[tuple[Path, type[Source]]]:
    readers = ((path, next((s for s in SOURCES if s.recognises(path)), None)) for path in paths)
    return [(path, reader) for path, reader in readers if reader]


def _refuse_challenge_data(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.stem == "ADEChallengeData2016" or (path / "objectInfo150.txt").exists():
            raise UserError(
                f"{path} is ADEChallengeData2016, the 150-class scene parsing set. It lacks the "
                "rare classes and the parts. Use the full ADE20K: the 2016 or 2021 release, or "
                "the Parquet copy."
            )
