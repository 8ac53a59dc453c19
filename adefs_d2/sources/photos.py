"""The one way in for `teach`, `evaluate`, `predict` and `find`."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace
from PIL import Image

from adefs_d2.common.errors import UserError, some_of
from adefs_d2.common.files import printable
from adefs_d2.common.images import is_image_name
from adefs_d2.common.parallel import DECODERS, map_ahead
from adefs_d2.common.shards import Shard, is_shard_result
from adefs_d2.sources.base import Purpose, Source, SourceOptions, Task
from adefs_d2.sources.box_forms import BoxFormError
from adefs_d2.sources.class_names import ClassNames, clean_name
from adefs_d2.sources.label_files import LabelFiles
from adefs_d2.sources.label_maps import cut_label_map
from adefs_d2.sources.left_out import CROWDS, NO_BOXES, LeftOut
from adefs_d2.sources.locate import open_labels_in, open_source
from adefs_d2.sources.plain_images import ImageInMemory, PlainImages, images_below
from adefs_d2.sources.records import LabelledImage, detection
from adefs_d2.sources.shapes import clip_box
from adefs_d2.sources.shard_ids import with_shard_ids
from adefs_d2.sources.sidecar_files import SidecarFiles

PathLike = str | os.PathLike[str]
ImageLike = PathLike | Image.Image | np.ndarray
Images = ImageLike | Iterable[ImageLike]
Inputs = Images | Mapping[str, Images]
Boxes = Iterable[Sequence[float]] | np.ndarray

logger = logging.getLogger(__name__)
DAMAGED = "unusable images"


def open_photos(
    inputs: Inputs,
    purpose: Purpose,
    *,
    image_folder: PathLike | None = None,
    boxes: Boxes | None = None,
    boxes_on: str | None = None,
    skip_damaged: bool = False,
    exclude: Iterable[PathLike | None] = (),
    shard: str | Shard | None = None,
) -> "Photos":
    """Open whatever the user names. No image is decoded yet.

    Args:
        inputs: an export's folder, split or file, class folders, a folder of images, an image
            (a path, a Pillow image or a uint8 array), a list of those, or {class: images}.
        purpose: "teach" takes an export's train split, and "evaluate" the held-out ones.
            "predict" takes all, with their boxes or else whole. "find" takes all, without boxes.
        image_folder: where the images are, if not near their labels.
        boxes: (x, y, width, height) to use on each image, for "predict".
        boxes_on: "upright" or "stored", for labels on photos that an EXIF tag turns.
        skip_damaged: whether `Photos.check` lets unusable images pass.
        exclude: files and folders that are outputs.
        shard: "I/N", for only the Ith of N equal parts of the images, from 1/N to N/N.
    """
    if boxes_on not in (None, "upright", "stored"):
        raise UserError(f'boxes_on must be "upright" or "stored", not {boxes_on!r}.')
    options = SourceOptions(
        images=Path(image_folder) if image_folder else None,
        boxes_on=boxes_on,
        purpose=purpose,
        exclude=tuple(Path(path).resolve() for path in exclude if path),
    )
    part = None if shard is None else Shard.parse(shard)
    if part and options.needs_classes:
        raise UserError(f"Only predict and find take a shard: {purpose} needs all the images.")
    try:
        rows = None if boxes is None else [[float(number) for number in box] for box in boxes]
    except (TypeError, ValueError):
        raise UserError("Give boxes as a list of [x, y, width, height].") from None
    if not isinstance(inputs, Mapping):
        items = _without_shard_results(_listed(inputs)) if part else _listed(inputs)
        parts = [
            ("", _open_one(item, place, options, rows is not None))
            for place, item in enumerate(items)
        ]
        return Photos(parts, options, rows, skip_damaged, part)
    parts = []
    for label, images in inputs.items():
        if not (items := _listed(images)):
            raise UserError(f"The class {label!r} has no images.")
        name = clean_name(label)
        parts += [(name, _open_plain(item, place, options)) for place, item in enumerate(items)]
    return Photos(parts, options, rows, skip_damaged, part)


class Photos:
    """Images with their boxes, class names and masks, from `open_photos`."""

    def __init__(
        self,
        parts: list[tuple[str, Source]],
        options: SourceOptions,
        boxes: list[list[float]] | None,
        skip_damaged: bool,
        shard: Shard | None,
    ) -> None:
        """Each of `parts` is a reader, after the class that the caller gave to its images."""
        self._parts = [] if boxes == [] else parts
        self._options, self._boxes, self._skip_damaged = options, boxes, skip_damaged
        self._shard, self._names = shard, ClassNames()
        self._class_names = {
            source: {item.id: self._names.add(item.name, item.id).name for item in source.classes}
            for _, source in parts
        }
        for label in filter(None, (label for label, _ in parts)):
            self._names.add(label)
        self._ids_before_reading = self.category_ids
        self._start_counting()

    def __len__(self) -> int:
        """The number of images, including those that will prove unusable."""
        return sum(map(len, self._places.values()))

    @property
    def category_ids(self) -> dict[str, int]:
        """The id of each class that the input lists, used or not."""
        return {item.name: item.id for item in self._names.classes}

    @property
    def classes(self) -> list[str]:
        return list(self.category_ids)

    def numbered(
        self, results: Iterable[LabelledImage]
    ) -> tuple[Iterable[LabelledImage], dict[str, int]]:
        """The results and the classes' ids to write, such that all shards' can be joined."""
        if not self._shard:
            return results, self.category_ids
        sources = (source for _, source in self._parts)
        # Some formats name their classes image by image, so each shard meets other ones.
        return with_shard_ids(results, self._shard, sources), self._ids_before_reading

    def read_all(self) -> list[LabelledImage]:
        """Every image, once all of them have been checked."""
        images = list(self.stream())
        self.check()
        return images

    def stream(self, is_done: Callable[[str], bool] | None = None) -> Iterator[LabelledImage]:
        """The images in order, passing over unusable ones. Call `check` afterwards.

        `is_done` is asked with each image's key, and spares those that an earlier run finished.
        """
        self._start_counting()
        with ThreadPoolExecutor(DECODERS) as pool:
            for job, image in map_ahead(pool, _read, self._jobs(is_done), 2 * DECODERS):
                label, source, _, key = job
                try:
                    if isinstance(image, UserError):
                        raise image
                    self._complete(image, label, source)
                except UserError as error:
                    self.left_out.add(DAMAGED, str(error))
                    continue
                if image.segments or self._options.purpose in ("find", "evaluate"):
                    image.key = key
                    self._usable += 1
                    self._objects += len(image.segments)
                    yield image
                else:
                    self.left_out.add(NO_BOXES)

    def check(self) -> None:
        """Raise `UserError` if nothing was usable, or an image was not and may not be skipped.

        A shard may have nothing usable, since the others may.
        """
        damaged, faults = self.left_out.counts[DAMAGED], self.left_out.listing(DAMAGED)
        has_others = self._usable or self._shard
        if damaged == 1 and not has_others:
            raise UserError(faults[0])
        if damaged and not (self._skip_damaged and has_others):
            advice = "\nRepair them, or leave them out with --skip-damaged." if has_others else ""
            listing = "\n  ".join(faults)
            total = damaged + self._usable
            raise UserError(f"{damaged} of {total} images cannot be used:\n  {listing}{advice}")
        if self._parts and not (self._objects or self._shard) and self._options.purpose != "find":
            given = some_of(source.given for _, source in self._parts)
            raise UserError("\n".join([f"{given} has no boxes to use.", *self.report()]))

    def report(self) -> list[str]:
        """Lines for the user: how the input was read, and what has been left out and why."""
        notes = [note for _, source in self._parts for note in source.notes]
        lines = self.left_out.lines()
        return [*notes, *self._names.notes(), *(["Left out:", *lines] if lines else [])]

    def _start_counting(self) -> None:
        self.left_out, self._usable, self._objects = LeftOut(), 0, 0
        for _, source in self._parts:
            self.left_out.merge(source.left_out)

    @cached_property
    def _places(self) -> dict[Source, range]:
        """The shard's tasks in each reader. Two shells may list the inputs in different orders."""
        shard, places, start = self._shard or Shard(1, 1), {}, 0
        for _, source in sorted(self._parts, key=lambda part: part[1].given):
            total = source.tasks()[1]
            places[source], start = shard.places(start, total), start + total
        return places

    def _jobs(self, is_done: Callable[[str], bool] | None) -> Iterator["_Job"]:
        for label, source in self._parts:
            tasks = source.tasks()[0]
            if self._shard:
                tasks = islice(tasks, self._places[source].start, None, self._shard.count)
            for task in tasks:
                key = task.fingerprint(self._boxes, self._options.boxes_on) if is_done else ""
                if is_done and is_done(key):
                    self._usable += 1
                    self._objects += 1
                else:
                    yield label, source, task, key

    def _complete(self, image: LabelledImage, label: str, source: Source) -> None:
        """Give the image its pixels' place, its name, and the segments that the purpose needs."""
        path = (source.image_root or source.root) / image.file_name
        image.source, image.content = image.source or image.content or path, None
        image.name = image.name or printable(path)
        self.left_out.add_all(image.left_out)
        size = (image.height, image.width)
        if self._options.purpose == "find":
            image.segments, image.is_whole = [], False
        elif self._boxes:
            boxes = [clip_box(box, size, f"A box for {image.name}") for box in self._boxes]
            image.segments, image.is_whole = [detection("", box) for box in boxes], False
        elif image.is_whole and not image.segments:
            name = self._names.add(label).name if label else ""
            image.segments = [detection(name, (0, 0, image.width, image.height))]
        else:
            names = self._class_names[source]
            names |= {item.id: self._names.add(item.name, item.id).name for item in image.classes}
            named = [replace(item, name=names.get(item.class_id, "")) for item in image.segments]
            image.segments = [item for item in named if item.is_region]
            image.crowds = [item for item in named if not item.is_region]
            self.left_out.add_all((CROWDS, "") for _ in image.crowds)


_Job = tuple[str, Source, Task, str]  # the caller's class, the reader, the task and its key


def _read(job: _Job) -> LabelledImage | UserError:
    _, source, task, _ = job
    try:
        image = source.read(task)
        if image.label_map is not None:
            image.segments = cut_label_map(image, image.label_map, instances=True)
        return replace(image, label_map=None)
    except UserError as error:
        return error


def _listed(images: Any) -> list[Any]:
    is_one = isinstance(images, str | os.PathLike | np.ndarray) or not isinstance(images, Iterable)
    return [images] if is_one else list(images)


def _without_shard_results(items: list[Any]) -> list[Any]:
    """A pattern such as photos/* also matches what other shards have written there by now."""
    others: list[Any] = []
    results: list[Any] = []
    for item in items:
        is_result = isinstance(item, str | os.PathLike) and is_shard_result(Path(item))
        (results if is_result else others).append(item)
    if others and results:
        logger.warning("These are results of shards, and not used: %s", some_of(results, 3))
    return others or results


def _open_plain(item: Any, place: int, options: SourceOptions) -> Source:
    if isinstance(item, str | os.PathLike):
        return PlainImages(Path(item), Path(item), options)
    return ImageInMemory(item, f"image {place}", options)


def _open_one(item: Any, place: int, options: SourceOptions, has_own_boxes: bool) -> Source:
    is_path = isinstance(item, str | os.PathLike)
    if options.needs_classes:
        if not is_path:
            raise UserError("Images in memory need their classes: give {class: images}.")
        return open_source(Path(item), options)
    if not is_path or not (path := Path(item)).exists():
        return _open_plain(item, place, options)
    if path.is_dir():
        return _open_plain(path, place, options) if has_own_boxes else _open_folder(path, options)
    source = None if is_image_name(path) else open_labels_in(path, options)
    if source is None and path.suffix.lower() in (".yaml", ".yml", ".txt", ".names"):
        source = open_source(path, options)
    if source and has_own_boxes:
        raise UserError(f"{path} has its own boxes. Give either it or boxes, not both.")
    return source or _open_plain(path, place, options)


def _open_folder(folder: Path, options: SourceOptions) -> Source:
    """A folder to be labelled is read as an export only if the labels are for its images."""
    try:
        source = open_labels_in(folder, options)
    except UserError as error:
        if isinstance(error, BoxFormError) or not any(images_below(folder, options)):
            raise
        return _without_labels(folder, options, f"The labels in {folder} are not used: {error}")
    if not isinstance(source, LabelFiles):
        return source or PlainImages(folder, folder, options)
    present = set(images_below(folder.resolve(), options))
    used = len(present & {sheet.image for sheet in source.sheets})
    # Searching needs no labels, so it never passes over an image for the lack of them.
    if used == len(present) or (options.purpose == "predict" and used > len(present) / 2):
        if not isinstance(source, SidecarFiles):  # which count their own
            source.left_out.add_all(
                ("images not in the labels", "") for _ in present - source.listed
            )
        return source
    note = (
        f"The labels in {folder} are for only {used} of its {len(present)} images, so they are "
        "not used. To use them, name a label file."
    )
    return _without_labels(folder, options, note)


def _without_labels(folder: Path, options: SourceOptions, why: str) -> Source:
    images = PlainImages(folder, folder, options)
    if options.purpose == "predict":
        images.notes.append(why)
    return images
