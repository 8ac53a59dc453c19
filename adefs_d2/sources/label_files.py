"""What the readers of labelling tools share. Each only parses its files into sheets."""

import os
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import ClassVar

from adefs_d2.common.errors import UserError, some_of
from adefs_d2.common.files import printable
from adefs_d2.common.images import verified_size_and_orientation
from adefs_d2.sources.base import Source, SourceOptions, Task
from adefs_d2.sources.box_forms import check_box_form
from adefs_d2.sources.class_names import ClassNames, class_key
from adefs_d2.sources.frames import drawn_on, shown_by_fit, stored_size
from adefs_d2.sources.image_finder import Found, find_listed
from adefs_d2.sources.left_out import NO_BOXES
from adefs_d2.sources.records import LabelledImage
from adefs_d2.sources.shapes import BAD_BOXES, BAD_MASKS, Shape, Sheet, in_pixels, make_segment
from adefs_d2.sources.subsets import choose_splits, is_split_list, is_split_name, split_of

NO_CLASS = -(2**63)  # an id that no class has
_SNIFFED_BYTES = 1 << 15


def both_ends(path: Path) -> bytes:
    """Enough of a file to tell its format."""
    with path.open("rb") as stream:
        head = stream.read(_SNIFFED_BYTES)
        stream.seek(max(len(head), path.stat().st_size - _SNIFFED_BYTES))
        return head + stream.read()


class LabelFiles(Source):
    """An export whose label files each list many images.

    It is opened on the folder `root` with the label files found there, or on one such file.
    """

    dataset = "coco"  # the shipped tables then serve classes that have COCO's names
    found_from_inside = False
    title: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]
    companion_suffixes: ClassVar[tuple[str, ...]] = ()  # of files that only this format has
    box_form: ClassVar[str]
    in_fractions: ClassVar[bool] = False

    def __init__(
        self, root: Path, given: Path, options: SourceOptions, files: Sequence[Path] = ()
    ) -> None:
        super().__init__(root, given, options)
        self.top = root if files else root.parent
        self.names = ClassNames()
        sheets = self._in_wanted_splits(self.read_sheets(files or [root]))
        if options.purpose == "find":
            for sheet in sheets:
                sheet.shapes, sheet.left_out, sheet.fault = [], [], ""
        self.sheets = self._merge_repeats(self._with_images(sheets))
        self.listed = {sheet.image for sheet in self.sheets}
        self.check_forms()
        for sheet in self.sheets:
            self._name_classes(sheet)
        self.classes = self.names.classes
        self.notes = [f"Read {given} as {self.title}.", *self.notes, *self.names.notes()]
        self.has_boxes = any(sheet.shapes or sheet.left_out for sheet in self.sheets)
        if options.purpose == "teach" or (options.purpose == "predict" and self.has_boxes):
            self._drop_empty_sheets()

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return path.suffix.lower() in cls.suffixes and path.is_file() and cls.owns(path)

    @classmethod
    @abstractmethod
    def owns(cls, file: Path) -> bool:
        """Whether a file with one of `suffixes` looks like this format's."""

    @abstractmethod
    def parse(self, file: Path) -> Iterator[Sheet]:
        """A bad object goes to its sheet's `leave_out`; only a bad file raises `UserError`."""

    def read_sheets(self, files: Sequence[Path]) -> list[Sheet]:
        sheets = []
        for file in files:
            split = split_of(*file.relative_to(self.top).with_suffix("").parts)
            for sheet in self.parse(file):
                sheet.split = sheet.split or split
                sheets.append(sheet)
        return sheets

    def find_images(self, sheets: list[Sheet]) -> list[Found | None]:
        found: list[Found | None] = []
        for file, group in groupby(sheets, lambda sheet: sheet.label_file):
            names = [sheet.image_name for sheet in group]
            own = self.find_listed(names, file)
            self._check_some_found(own, names, file)
            # A missing image keeps its place, to be reported with the damaged ones.
            folder = next(item.folder for item in own if item)
            found += [
                item or Found(folder, name.replace("\\", "/").lstrip("/"))
                for item, name in zip(own, names, strict=True)
            ]
        return found

    def find_listed(self, names: list[str], file: Path) -> list[Found | None]:
        return find_listed(names, file, self.top, self.options)

    def check_forms(self) -> None:
        for file, sheets in groupby(self.sheets, lambda sheet: sheet.label_file):
            check_box_form(list(sheets), file, self.box_form, self.in_fractions)

    def embedded_image(self, sheet: Sheet) -> bytes:
        """The image file, for a sheet that `has_pixels`."""
        raise NotImplementedError

    def tasks(self) -> tuple[Iterator[Task], int]:
        def task(sheet: Sheet) -> Task:
            if sheet.image is None:
                name = Path(sheet.image_name.replace("\\", "/")).name
                return Task(name or f"{sheet.label_file.stem}.jpg", (sheet.label_file,), sheet)
            return Task(sheet.image.relative_to(self._folder).as_posix(), (sheet.image,), sheet)

        return map(task, self.sheets), len(self.sheets)

    def read(self, task: Task) -> LabelledImage:
        sheet: Sheet = task.payload
        if sheet.fault:
            raise UserError(sheet.fault)
        content = sheet.image or self.embedded_image(sheet)
        upright, turn = verified_size_and_orientation(content, task.files[0])
        stored = stored_size(upright, turn)
        if sheet.size not in (None, upright, stored) and sheet.size and sheet.shapes:
            raise UserError(
                f"{task.files[0]} is {upright[1]}x{upright[0]}, but its annotations are for "
                f"{sheet.size[1]}x{sheet.size[0]}. Use the image that was labelled."
            )
        way = self.options.boxes_on or self.drawn_on(sheet, upright, turn)
        size, turn = (stored, turn) if way == "stored" else (upright, 1)
        image = LabelledImage(task.name, *upright, id=sheet.id, left_out=list(sheet.left_out))
        for shape in sheet.shapes:
            where = f"{printable(sheet.label_file)}, {shape.where}"
            try:
                scaled = in_pixels(shape, size) if self.in_fractions else shape
                segment, mask_fault = make_segment(scaled, size, turn)
            except UserError as error:
                image.left_out.append((BAD_BOXES, f"{where}: {error}"))
                continue
            image.segments.append(segment)
            if mask_fault:
                image.left_out.append((BAD_MASKS, f"{where}: {mask_fault}"))
        image.is_whole = self.options.purpose == "predict" and not self.has_boxes
        if isinstance(content, bytes) or self.image_root is None:
            image.content = content if isinstance(content, bytes) else content.read_bytes()
        return image

    def drawn_on(self, sheet: Sheet, upright: tuple[int, int], turn: int) -> str:
        return drawn_on(sheet, upright, turn, lambda: self._shown_by_fit)

    @cached_property
    def _shown_by_fit(self) -> str | None:
        return shown_by_fit(self.sheets)

    def _in_wanted_splits(self, sheets: list[Sheet]) -> list[Sheet]:
        named = split_of(*self.given.relative_to(self.root).parts[:-1], self._given_name())
        if named and any(sheet.split for sheet in sheets):
            if not (sheets := [sheet for sheet in sheets if sheet.split == named]):
                raise UserError(f"{self.root} has no labels for {self.given}.")
            return sheets
        # A split without labels, as a competition's test split, can serve neither command.
        labelled = {sheet.split for sheet in sheets if sheet.shapes or sheet.fault}
        is_choosing = labelled and self.options.purpose in ("teach", "evaluate")
        found = labelled if is_choosing else {sheet.split for sheet in sheets}
        splits, notes = choose_splits(found, self.options.purpose)
        self.notes += notes
        if self.given == self.top and self.options.needs_classes and any(found):
            folders = (path for path in sorted(self.top.iterdir()) if is_split_name(path.name))
            bare = (path for path in folders if split_of(path.name) not in found)
            self.notes += [f"{path} has no labels." for path in bare]
        return [sheet for sheet in sheets if sheet.split in splits]

    def _given_name(self) -> str:
        """The name of a part of the export that the user gave, if it may name a split."""
        is_part = self.given != self.root and (self.given.is_dir() or is_split_list(self.given))
        return self.given.stem if is_part else ""

    def _with_images(self, sheets: list[Sheet]) -> list[Sheet]:
        if not sheets:
            raise UserError(f"{self.given} lists no images.")
        kept, folders = [], set()
        for sheet, found in zip(sheets, self.find_images(sheets), strict=True):
            if found:
                sheet.image = found.path
                folders.add(found.folder)
            if found or sheet.has_pixels:
                kept.append(sheet)
            else:
                self.left_out.add("label files without an image", str(sheet.label_file))
        self._folder = Path(os.path.commonpath(folders or [self.top]))
        is_embedded = self.options.purpose == "build" and not all(sheet.image for sheet in kept)
        self.image_root = None if is_embedded else self._folder
        return kept

    def _check_some_found(
        self, found: Sequence[object], names: Sequence[str], labels: Path
    ) -> None:
        if not any(found):
            where = f"in {self.options.images}" if self.options.images else "near it"
            raise UserError(
                f"The images of {labels} ({some_of(names, 2)}) are not {where}. "
                "Give their folder with --images."
            )

    def _merge_repeats(self, sheets: list[Sheet]) -> list[Sheet]:
        """An image that is listed twice is one image, with each of its objects once."""
        merged: dict[Path, Sheet] = {}
        for sheet in sheets:
            first = merged.setdefault(sheet.image or sheet.label_file, sheet)
            if first is sheet:
                continue
            if first.label_file != sheet.label_file and first.split == sheet.split:
                raise UserError(
                    f"Both {first.label_file} and {sheet.label_file} label {sheet.image}. "
                    "Name the one to use, or remove the other."
                )
            first.shapes += sheet.shapes
            first.left_out += sheet.left_out
        if self.options.needs_classes:  # else each annotation is owed its answer
            for sheet in merged.values():
                _drop_repeated_shapes(sheet)
        return list(merged.values())

    def _name_classes(self, sheet: Sheet) -> None:
        named = []
        for shape in sheet.shapes:
            try:
                if not shape.name:
                    raise UserError("it has no class, or one that the file does not list.")
                shape.class_id = self.names.add(shape.name).id
            except UserError as error:
                if self.options.needs_classes:
                    sheet.leave_out(shape.where, error, "boxes without a class")
                    continue
                shape.class_id = NO_CLASS
            named.append(shape)
        sheet.shapes = named

    def _drop_empty_sheets(self) -> None:
        """Their images are not needed, so they may be missing or damaged."""
        for sheet in self.sheets:
            if not (sheet.shapes or sheet.fault):
                self.left_out.add_all([*sheet.left_out, (NO_BOXES, "")])
        self.sheets = [sheet for sheet in self.sheets if sheet.shapes or sheet.fault]


def _drop_repeated_shapes(sheet: Sheet) -> None:
    distinct: list[Shape] = []
    outlines: dict[tuple, list] = defaultdict(list)
    for shape in sheet.shapes:
        seen = outlines[class_key(shape.name or ""), tuple(shape.box or ()), shape.is_crowd]
        if shape.outline in seen:
            sheet.left_out.append(("repeated boxes", ""))
        else:
            seen.append(shape.outline)
            distinct.append(shape)
    sheet.shapes = distinct
