"""Which classes are base, novel-val and novel-test, and which base regions validate."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from adefs_d2.benchmark.class_tables import read_class_column
from adefs_d2.common.errors import UserError
from adefs_d2.common.seeds import generator
from adefs_d2.sources import Source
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


def published_split(
    source: Source, novel_val: int | None, seed: int
) -> tuple[dict[int, Split], set[int]]:
    """The paper's split, whatever this copy holds, and the ids that it counts as objects."""
    if source.dataset != "ade":
        return source.published_split(), set()
    counts = dict(json.loads(CLASS_COUNTS.read(source.options.paper_files)))
    object_ids = set(json.loads(OBJECT_CLASSES.read(source.options.paper_files)))
    return split_by_counts(counts, PAPER_BASE_MIN, PAPER_NOVEL_MIN, novel_val, seed), object_ids


def split_by_counts(
    counts: Mapping[int, int], base_min: int, novel_min: int, novel_val: int | None, seed: int
) -> dict[int, Split]:
    """Each class's split by its number of regions; a seeded draw divides the novel ones."""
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
    """Each class's split from the `split` column of a user's table."""
    splits: dict[int, Split] = {}
    for class_id, text in read_class_column(path, "split", classes).items():
        known = [split for split in SPLITS if split == re.sub(r"[\s-]+", "_", text.lower())]
        if not known:
            raise UserError(
                f"{path}: the split {text!r} of class {class_id} is not one of {', '.join(SPLITS)}."
            )
        splits[class_id] = known[0]
    if "base" not in splits.values():
        raise UserError(f"{path} puts no class of this dataset in the split 'base'.")
    return splits


def choose_training_regions(count: int, class_id: int, seed: int) -> np.ndarray:
    """Mark five sixths of a base class's regions, rounded up."""
    return generator(seed, "base regions", class_id).permutation(count) < -(-5 * count // 6)
