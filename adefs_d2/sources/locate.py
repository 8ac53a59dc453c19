"""Finds the dataset that a path names: the path itself, a parent of it, or something in it."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from adefs_d2.common.errors import UserError, some_of
from adefs_d2.common.files import is_clutter, walk_files
from adefs_d2.common.images import is_image_name
from adefs_d2.common.shards import is_shard_result
from adefs_d2.sources.base import SOURCES, Source, SourceOptions, is_plugin
from adefs_d2.sources.class_folders import ClassFolders
from adefs_d2.sources.image_finder import is_role_folder
from adefs_d2.sources.label_files import LabelFiles
from adefs_d2.sources.subsets import is_split_name

SEARCH_DEPTH = 3
LABEL_DEPTH = 4  # as in download/export/train/labels


def open_source(path: Path, options: SourceOptions) -> Source:
    """The reader for a dataset's top folder, a folder above that, or a split or file in it."""
    path = _absolute(path)
    if source := _open_at(path, options):
        return source
    if options.purpose == "build" and path.is_dir() and (source := _open_above(path, options)):
        return source
    if source := _open_below(path, options) or _open_export(path, path, options):
        return source
    if path.is_dir():
        try:
            folders = ClassFolders(path, path, options)
        except UserError as error:
            refusal = error
        else:
            # One folder in `images` is more likely a tool's than a class.
            return folders if len(folders.classes) > 1 else _open_around(path, options) or folders
    else:
        refusal = UserError(f"{path} is not a label file.")
    if source := _open_around(path, options) or _open_above(path, options):
        return source
    if options.purpose != "build":
        raise refusal
    raise UserError(
        f"{path} is not ADE20K (2016, 2021 or Parquet), COCO, LVIS, CUB-200-2011, SUN Attributes "
        "or a labelling tool's export. Unpack an archive first. datasets/README.md shows the "
        f"layouts.\n{refusal}"
    )


def open_labels_in(path: Path, options: SourceOptions) -> Source | None:
    """The reader for a label file, or for labels in a folder. Nothing around them is searched."""
    path = _absolute(path)
    return _open_at(path, options) or _open_export(path, path, options)


def _absolute(path: Path) -> Path:
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    # A linked file keeps its name: Hugging Face's cache links shards to files with no suffix.
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _open_at(path: Path, options: SourceOptions) -> Source | None:
    for reader in SOURCES:
        if reader.recognises(path):
            return reader(path, path, options)
    _refuse_challenge_data([path])
    return None


def _open_above(path: Path, options: SourceOptions) -> Source | None:
    for root in path.parents:
        for _, reader in _recognised([root]):
            if reader.found_from_inside:
                return reader(root, path if path.is_dir() else root, options)
        _refuse_challenge_data([root])
    return None


def _open_below(path: Path, options: SourceOptions) -> Source | None:
    level = [path]
    for _ in range(SEARCH_DEPTH):
        level = [
            child
            for folder in level
            if folder.is_dir()
            for child in sorted(folder.iterdir())
            if not (is_clutter(child.name) or is_image_name(child))
        ]
        found = _recognised(level)
        if len(found) > 1:
            names = some_of(root for root, _ in found)
            raise UserError(f"{path} holds several datasets: {names}. Name one of them.")
        for root, reader in found:
            return reader(root, root, options)
        _refuse_challenge_data(level)
    return None


def _open_export(folder: Path, given: Path, options: SourceOptions) -> Source | None:
    """The labelling tool's export that has its label files below `folder`."""
    if not folder.is_dir():
        return None
    readers = [reader for reader in SOURCES if issubclass(reader, LabelFiles)]
    readers = [r for r in readers if given.suffix in r.companion_suffixes] or readers
    files = defaultdict(list)
    for file in walk_files(folder, LABEL_DEPTH):
        if is_shard_result(file):  # or shards that start later would see another input
            continue
        suffix = file.suffix.lower()
        for reader in readers:
            is_candidate = suffix in reader.suffixes and not options.excludes(file)
            if is_candidate and file.is_file() and reader.owns(file):
                files[reader].append(file)
                break
    if len(files) > 1:
        names = some_of(f"{reader.title} ({found[0]})" for reader, found in files.items())
        raise UserError(f"{folder} holds labels in several formats: {names}. Name a file of one.")
    return next((reader(folder, given, options, found) for reader, found in files.items()), None)


def _open_around(path: Path, options: SourceOptions) -> Source | None:
    """The export that `path` is a part of, such as its `data.yaml`, `images/val` or an image."""
    folder = path
    while not folder.is_dir() or _is_surely_inside_export(folder.name):
        folder = folder.parent
        if source := _open_export(folder, path, options):
            return source
    return None


def _is_surely_inside_export(name: str) -> bool:
    """Only tools' exact names: a wrong guess would read the labels of the folders around it."""
    return is_role_folder(name) or is_split_name(name) or name in ("default", "ImageSets", "Main")


def _recognised(paths: Iterable[Path]) -> list[tuple[Path, type[Source]]]:
    """Labelling tools' files are left to `_open_export`, which takes several together."""
    others = [reader for reader in SOURCES if not issubclass(reader, LabelFiles)]
    # An export may have 100,000 small files, and our readers of folders are slow to decline them.
    of_files = [reader for reader in others if is_plugin(reader) or not reader.found_from_inside]
    found = []
    for path in paths:
        readers = others if path.is_dir() else of_files
        if reader := next((reader for reader in readers if reader.recognises(path)), None):
            found.append((path, reader))
    return found


def _refuse_challenge_data(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.stem == "ADEChallengeData2016" or (path / "objectInfo150.txt").exists():
            raise UserError(
                f"{path} is ADEChallengeData2016, the 150-class scene parsing set. It lacks the "
                "rare classes and the parts. Use the full ADE20K: the 2016 or 2021 release, or "
                "the Parquet copy."
            )
