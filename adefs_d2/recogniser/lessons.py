"""Sorts labelled images into what is new to a recogniser, what it knows, and what it had wrong."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from msgspec.structs import replace

from adefs_d2.common.errors import UserError, some_of
from adefs_d2.recogniser.examples import (
    HASH_DIGITS,
    Example,
    ExampleSet,
    check_limit,
    known_spelling,
)
from adefs_d2.recogniser.progress import log_report
from adefs_d2.sources import LabelledImage, Segment, draw_shots, open_photos
from adefs_d2.sources.photos import Inputs
from adefs_d2.sources.records import Box

logger = logging.getLogger(__name__)


@dataclass
class Lesson:
    """`images` hold only the new examples, one segment for each of `items`."""

    kept: dict[int, Example]  # the known examples by row, with their labels corrected
    classes: list[str]  # in the input's order, which a YOLO export numbers them by
    images: list[LabelledImage] = field(default_factory=list)
    items: list[Example] = field(default_factory=list)
    corrections: list[str] = field(default_factory=list)


def read_lesson(
    examples: Inputs, known: ExampleSet, shots: int | None, seed: int, **reading: Any
) -> Lesson:
    """Read and check all of the examples, and log how. `reading` is for `open_photos`."""
    if shots is not None and shots < 1:
        raise UserError("shots must be at least 1.")
    photos = open_photos(examples, "teach", **reading)
    images = photos.read_all()
    log_report(photos)
    if shots:
        images = draw_shots(images, shots, seed)
    check_limit(sum(len(image.segments) for image in images))
    lesson = _sort(images, photos.classes, known)
    check_limit(len(lesson.kept) + len(lesson.items))
    if lesson.corrections:
        listing = some_of(lesson.corrections, 20, "\n  ")
        logger.warning("Labels corrected: %d\n  %s", len(lesson.corrections), listing)
    return lesson


def _sort(images: Sequence[LabelledImage], classes: list[str], known: ExampleSet) -> Lesson:
    lesson = Lesson(dict(enumerate(known.items)), classes)
    copies = defaultdict(list)  # one photo may come under several names
    for image in images:
        copies[image.checksum()].append(image)

    given_count, doubled = sum(len(image.segments) for image in images), []
    for checksum, same_images in copies.items():
        by_box: dict[Box, dict[str, tuple[LabelledImage, Segment]]] = defaultdict(dict)
        for image in same_images:
            for segment in image.segments:
                label = known_spelling(segment.name, known.labels) or segment.name
                by_box[segment.box].setdefault(label, (image, segment))
        rows, new = known.taught_from(same_images[0], checksum), []
        for box, given in by_box.items():
            examples = {label: _example(label, *pair, checksum) for label, pair in given.items()}
            if len(given) > 1:
                doubled.append(f"{next(iter(examples.values())).name} as {' and '.join(given)}")
            twins = _take_twins(rows, known, box, same_images[0])
            for label in _correct(lesson, twins, list(given)):
                new.append(given[label][1])
                lesson.items.append(examples[label])
        if new:
            lesson.images.append(same_images[0].with_segments(new))

    if (repeats := given_count - len(lesson.items) - len(lesson.corrections)) > 0:
        logger.warning("Examples that repeat earlier ones, and count once: %d", repeats)
    if doubled:
        logger.warning(
            "Given under several classes, and kept so until `adefs edit --relabel` settles it: %s",
            some_of(doubled, 8, "; "),
        )
    return lesson


def _example(label: str, image: LabelledImage, segment: Segment, checksum: str) -> Example:
    box = None if image.is_whole else segment.box
    return Example(label, PurePath(image.name).name, box, checksum[:HASH_DIGITS])


def _take_twins(rows: list[int], known: ExampleSet, box: Box, image: LabelledImage) -> list[int]:
    """Move out of `rows` those with this box, to within the pixel that a format may round by."""

    def edges(box: Box) -> tuple[int, ...]:
        return box[0], box[1], box[0] + box[2], box[1] + box[3]

    def distance(row: int) -> int:
        taught = known.items[row].box or (0, 0, image.width, image.height)
        return max(abs(a - b) for a, b in zip(edges(taught), edges(box), strict=True))

    nearest = min(min(map(distance, rows), default=0), 1)
    twins = [row for row in rows if distance(row) <= nearest]
    rows[:] = [row for row in rows if row not in twins]
    return twins


def _correct(lesson: Lesson, twins: list[int], labels: list[str]) -> list[str]:
    """Give a taught object the `labels` in place of its own. Returns those that are left over."""
    unused = [label for label in labels if all(lesson.kept[row].label != label for row in twins)]
    for row in twins:
        if (old := lesson.kept[row]).label in labels:
            continue
        label = unused[0] if unused else labels[0]
        lesson.corrections.append(f"{old.name}: was {old.label}, now {label}")
        if unused:
            lesson.kept[row] = replace(old, label=unused.pop(0))
        else:
            del lesson.kept[row]
    return unused
