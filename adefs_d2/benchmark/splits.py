"""Which classes are base, novel-val and novel-test, and which base regions validate."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from adefs_d2.benchmark.class_tables import read_class_column
from adefs_d2.common.errors import UserError
from adefs_d2.common.seeds import generator
from adefs_d2.sources.published import PublishedFile
from adefs_d2.sources.records import ClassInfo, Split

PAPER_BASE_MIN, PAPER_NOVEL_MIN = 100, 15
PAPER_VAL_SHARE = 100 / 293
SPLITS: tuple[Split, ...] = ("base", "novel_val", "novel_test")

_URL = (
    "https://raw.githubusercontent.com/BinahHu/ADE-FewShot/"
    "41dc9cc481bfaf3bd9fb8bd76c1e63fcf127339d/DatasetConstruction/stat"
)
CLASS_COUNTS = PublishedFile(
    _URL, "sortedID.json", "e7a0e6aa50fe06483ed92f761c8e59c590e310519ec287d4827181aef9db990b"
)
OBJECT_CLASSES = PublishedFile(
    _URL, "objlist.json", "8058438f2455b83395cc4940379bce5292b7142a3038340e521d53e0da1b4ce8"
)


def read_paper_classes(folder: Path | None) -> tuple[dict[int, int], set[int]]:
    """The authors' region count for each of the 482 classes, and their ids of all objects."""
    return dict(json.loads(CLASS_COUNTS.read(folder))), set(json.loads(OBJECT_CLASSES.read(folder)))


def split_by_counts(
    counts: Mapping[int, int], base_min: int, novel_min: int, novel_val: int | None, seed: int
) -> dict[int, Split]:
    novel = sorted(key for key, count in counts.items() if novel_min <= count < base_min)
    if novel_val is None:
        novel_val = round(len(novel) * PAPER_VAL_SHARE)
    if novel_val > len(novel):
        raise UserError(f"--novel-val is {novel_val}, but there are {len(novel)} novel classes.")
    splits: dict[int, Split] = {key: "base" for key, count in counts.items() if count >= base_min}
    for place, key in enumerate(generator(seed, "novel classes").permutation(novel).tolist()):
        splits[key] = "novel_val" if place < novel_val else "novel_test"
    return splits


def split_from_file(path: Path, classes: Iterable[ClassInfo]) -> dict[int, Split]:
    splits: dict[int, Split] = {}
    for class_id, text in read_class_column(path, "split", classes).items():
        known = [split for split in SPLITS if split == text.lower().replace("-", "_")]
        if not known:
            raise UserError(f"{path}: the split {text!r} is not one of {', '.join(SPLITS)}.")
        splits[class_id] = known[0]
    return splits


def choose_training_regions(count: int, class_id: int, seed: int) -> np.ndarray:
    """Mark five sixths of a base class's regions, rounded up."""
    return generator(seed, "base regions", class_id).permutation(count) < -(-5 * count // 6)
