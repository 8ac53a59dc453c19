"""The rule for finding a label's image: the file whose path ends most like the label's.

Between equal ends, a folder named like the label file or its split wins, then one called
`images`. Only a tie between files of different content is a question for the user.
"""

import filecmp
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import RESULTS_MARK, is_clutter
from adefs_d2.common.images import is_image_name
from adefs_d2.sources.base import SourceOptions
from adefs_d2.sources.shapes import Sheet
from adefs_d2.sources.subsets import split_of

IMAGE_FOLDERS = ("images", "JPEGImages", "img", "imgs", "image", "Images")
LABEL_FOLDERS = ("labels", "annotations", "annotation", "label", "xml", "xmls", "ann", "anns")
SEARCH_DEPTH = 4
_ROLES = {name.lower() for name in (*IMAGE_FOLDERS, *LABEL_FOLDERS)}


class Found(NamedTuple):
    """An image, as the end of its path that the label names and the folder before that."""

    folder: Path
    name: str

    @property
    def path(self) -> Path:
        return self.folder / self.name


def is_role_folder(name: str) -> bool:
    """Whether the name only says that a folder holds images, or labels."""
    return name.lower() in _ROLES


def export_top(folder: Path) -> Path:
    """The folder above `labels`, `labels/train` and the like, else the folder itself."""
    inside = (path for path in (folder, folder.parent) if path.name.lower() in LABEL_FOLDERS)
    return next(inside, folder / "_").parent


def find_listed(
    names: Sequence[str], label_file: Path, top: Path, options: SourceOptions
) -> list[Found | None]:
    """The images of a file that lists many. `top` is the folder that the user named."""
    here, own_name = label_file.parent, re.split(r"[_.-]", label_file.stem)[-1]
    subfolders = [label_file.stem, own_name, "", f"images/{own_name}", *IMAGE_FOLDERS, "coco"]
    usual = [base / name for base in (here, here.parent) for name in subfolders]
    usual = [options.images.resolve()] if options.images else list(dict.fromkeys(usual))
    usual = [folder for folder in usual if folder.is_dir()]
    names = [name.replace("\\", "/") for name in names]
    for folder in usual:  # the common case, which needs no search
        present = [_is_file(folder / name) for name in names]
        if all(present):
            return [_cut(_joined(folder, name), _parts(name)) for name in names]
        if any(present):
            break

    near = [top, export_top(here), *(folder for folder in usual if folder != here.parent)]
    index = _index(usual if options.images else near, options)
    split = split_of(here.name, label_file.stem)

    def candidates(name: str) -> list[tuple[tuple, Found]]:
        exact = [path for folder in usual if _is_file(path := _joined(folder, name))]
        for spelling in _spellings(name):
            parts = _parts(spelling)
            if paths := exact or _named(index, parts[-1] if parts else ""):
                paths = sorted({*paths, *_named(index, parts[-1])})
                return [ranked(_cut(path, parts), parts[-1]) for path in paths]
        return []

    def ranked(found: Found, file_name: str) -> tuple[tuple, Found]:
        folder = found.folder
        is_own = folder.name in (label_file.stem, own_name) or folder == here
        in_split = bool(split) and split_of(*folder.parts[-2:]) == split
        in_images = any(part in IMAGE_FOLDERS for part in folder.parts[-2:])
        same_case = found.path.name == file_name
        return (found.name.count("/"), is_own, in_split, in_images, same_case), found

    found = _choose(names, candidates, label_file)
    if not any(found) and not options.images:  # paths may start from a folder further up
        for folder in here.parents:
            found = [
                Found(folder, name) if "/" in name and _is_file(folder / name) else None
                for name in names
            ]
            if any(found):
                break
    return found


def find_beside(sheets: Sequence[Sheet], top: Path, options: SourceOptions) -> list[Found | None]:
    """The images of files that label one each. A file's own name outranks the one in it."""
    folders = dict.fromkeys(sheet.label_file.parent for sheet in sheets)
    near = [top, *map(export_top, folders), *(top.parent / name for name in IMAGE_FOLDERS)]
    index = _index([options.images.resolve()] if options.images else near, options)
    by_file = {str(sheet.label_file): sheet for sheet in sheets}

    def candidates(key: str) -> list[tuple[tuple, Found]]:
        sheet = by_file[key]
        label, stated = sheet.label_file, _parts(sheet.image_name)[-1:] or [""]
        paths = index.get(_fold(label.stem)) or _named(index, label.stem)
        if not paths and stated[0]:
            paths = _named(index, stated[0])
        pointed = _joined(label.parent, sheet.image_name)
        if not paths and not options.images and _is_file(pointed):
            paths = [pointed]
        split, place = split_of(*label.parent.parts[-2:]), _without_roles(label.parent)
        return [
            (
                (
                    _common_end(place, _without_roles(path.parent)),
                    path == pointed,
                    path.name == stated[0],
                    path.stem == label.stem,
                    any(part in IMAGE_FOLDERS for part in path.parts[-3:]),
                ),
                Found(path.parent, path.name),
            )
            for path in paths
            if path.parent == label.parent
            or options.images
            or not split
            or split_of(*path.parent.parts[-2:]) in ("", split)
        ]

    return _choose(list(by_file), candidates, top)


def _choose(
    names: Sequence[str], candidates: Callable[[str], list[tuple[tuple, Found]]], where: Path
) -> list[Found | None]:
    chosen: dict[str, tuple[tuple, Found]] = {}
    beaten: Counter[Path] = Counter()
    for name in dict.fromkeys(names):
        if ranking := sorted(candidates(name), key=lambda pair: pair[0], reverse=True):
            rank, best = chosen[name] = ranking[0]
            for other_rank, other in ranking[1:]:
                if other_rank == rank and not filecmp.cmp(best.path, other.path, shallow=False):
                    raise UserError(
                        f"The labels of {where} fit both {best.path} and {other.path}. "
                        "Give the right folder with --images."
                    )
                beaten[other.folder] += other_rank < rank
    # A missing image must not be replaced by its namesake: not by one from a folder that mostly
    # loses, nor by one that fits another label better.
    wins = Counter(found.folder for _, found in chosen.values())
    best_ranks: dict[Path, tuple] = {}
    for rank, found in chosen.values():
        best_ranks[found.path] = max(rank, best_ranks.get(found.path, rank))
    sound = {
        name: found
        for name, (rank, found) in chosen.items()
        if rank[0] == best_ranks[found.path][0]
        and (wins[found.folder] > beaten[found.folder] or _is_home(name, found))
    }
    return [sound.get(name) for name in names]


def _is_home(label: str, found: Found) -> bool:
    """Whether the image lies beside its own label file, or in the twin of that folder."""
    return _without_roles(Path(label).parent) == _without_roles(found.folder)


def _index(folders: Iterable[Path], options: SourceOptions) -> dict[str, list[Path]]:
    """The images below the folders, by stem. What cannot be listed is passed over."""
    index, seen = defaultdict(list), set()
    for top in dict.fromkeys(folders):
        for name, subfolders, files in os.walk(top, followlinks=True):
            folder = Path(name)
            depth = len(folder.parts) - len(top.parts)
            is_last = depth >= (3 * SEARCH_DEPTH if options.images else SEARCH_DEPTH)
            is_result = depth > 0 and RESULTS_MARK in files
            subfolders[:] = (
                [] if is_last or is_result else sorted(n for n in subfolders if not is_clutter(n))
            )
            if folder not in seen and not is_result and not options.excludes(folder):
                seen.add(folder)
                for path in (folder / file for file in sorted(files) if not is_clutter(file)):
                    if is_image_name(path):
                        index[_fold(path.stem)].append(path)
    return index


def _named(index: dict[str, list[Path]], file_name: str) -> list[Path]:
    if not is_image_name(Path(file_name)):
        return index.get(_fold(file_name), [])
    same_stem = index.get(_fold(Path(file_name).stem), [])
    return [path for path in same_stem if _fold(path.name) == _fold(file_name)]


def _spellings(name: str) -> list[str]:
    """Label Studio quotes paths as URLs, and puts eight hex digits before uploaded names."""
    plain = unquote(name.partition("?d=")[2] or name.partition("?")[0])
    return [name, plain, re.sub(r"(^|/)[0-9a-f]{8}-(?=[^/]+$)", r"\1", plain)]


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (`Path.is_file` raises on another user's path)


def _joined(folder: Path, name: str) -> Path:
    return Path(os.path.normpath(folder / name.replace("\\", "/")))


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _parts(name: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", name) if part not in ("", ".", "..")]


def _without_roles(folder: Path) -> list[str]:
    return [part for part in folder.parts if not is_role_folder(part)]


def _common_end(first: Sequence[str], second: Sequence[str]) -> int:
    return len(os.path.commonprefix([list(first[::-1]), list(second[::-1])]))


def _cut(path: Path, wanted: Sequence[str]) -> Found:
    length = 1 + _common_end(path.parts[1:-1], wanted[:-1])
    return Found(path.parents[length - 1], "/".join(path.parts[-length:]))
