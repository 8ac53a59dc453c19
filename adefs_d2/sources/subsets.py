"""An export's train, validation and test splits: their names, and which a command takes."""

import re
from collections.abc import Iterable
from pathlib import Path

from adefs_d2.sources.base import Purpose

_SPELLINGS = {
    "train": ("train", "training", "trainval"),
    "valid": ("val", "valid", "validation", "eval", "dev"),
    "test": ("test", "testing"),
}
_SPLITS = {word: split for split, words in _SPELLINGS.items() for word in words}
_TEACHING_ORDER = ("train", "", "valid", "test")


def is_split_name(name: str) -> bool:
    """Whether a folder's name is such as `train`, `valid` or `test2017`."""
    return name.lower().rstrip("0123456789") in _SPLITS


def is_split_list(path: Path) -> bool:
    """Whether this is `train.txt` or its like, and not the labels of an image `train0.jpg`."""
    return path.suffix == ".txt" and path.stem.isalpha() and is_split_name(path.stem)


def split_of(*names: str) -> str:
    """The split ("train", "valid" or "test") that the last such word names, else nothing."""
    words = re.findall(r"[^\W\d_]+", " ".join(names).lower())
    return next((_SPLITS[word] for word in reversed(words) if word in _SPLITS), "")


def choose_splits(found: Iterable[str], purpose: Purpose) -> tuple[set[str], list[str]]:
    """The splits to take, and a note that says so. "" stands for images in no split."""
    splits = sorted(set(found), key=_TEACHING_ORDER.index)
    if len(splits) < 2:
        return set(splits), []

    def listed(names: list[str]) -> str:
        return " and ".join(name or "the images in no split" for name in names)

    taught, held_out = splits[:1], [name for name in splits[1:] if name] or [""]
    if purpose == "teach":
        note = f"Teaching from {listed(taught)}; kept for `adefs evaluate`: {listed(held_out)}."
        return set(taught), [note]
    if purpose == "evaluate":
        note = f"Evaluating on {listed(held_out)}; left for `adefs teach`: {listed(taught)}."
        return set(held_out), [note]
    return set(splits), [f"Pooled the splits {listed(splits)}."]
