"""YOLO's text files, with boxes or polygons in fractions of the image."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import read_text
from adefs_d2.common.images import IMAGE_SUFFIXES
from adefs_d2.sources.base import register_source
from adefs_d2.sources.image_finder import LABEL_FOLDERS, is_role_folder
from adefs_d2.sources.label_files import both_ends
from adefs_d2.sources.records import LabelledImage, Segment
from adefs_d2.sources.shapes import Shape, Sheet, corners
from adefs_d2.sources.sidecar_files import SidecarFiles
from adefs_d2.sources.subsets import is_split_list, split_of
from adefs_d2.sources.writing import outlines, place_image

NAME_LISTS = ("classes.txt", "*.names", "_darknet.labels", "labels.txt", "_classes.txt")
_FRACTIONS = re.compile(rb"\W*\d+([ \t]+[01][.,]\d+){4}")
_ROW = re.compile(rb"^[^\w\n]*\d+(\.0*)?([ \t,]+[-+.\deE]+){4}", re.MULTILINE)


class _Names(NamedTuple):
    by_number: dict[int, str]
    has_keypoints: bool = False


@register_source
class Yolo(SidecarFiles):
    """A row for each object: its class's number, then `cx cy w h` or a polygon's points."""

    title = "YOLO"
    suffixes = (".txt",)
    companion_suffixes = (".yaml", ".yml", ".names", ".data")
    box_form = "centre x, centre y, width and height in fractions of the image"
    in_fractions = unlabelled_is_empty = True
    writes = "yolo"

    @classmethod
    def owns(cls, file: Path) -> bool:
        if file.name in NAME_LISTS or is_split_list(file):
            return False
        text = both_ends(file)
        is_in_labels = any(part.lower() in LABEL_FOLDERS for part in file.parts[-3:-1])
        if _FRACTIONS.match(text) or (is_in_labels and not text.strip()):
            return True
        # Other rows of numbers are YOLO's only where its labels lie.
        photos = (file.with_suffix(suffix) for suffix in IMAGE_SUFFIXES)
        return bool(_ROW.search(text[:1000])) and (is_in_labels or any(map(Path.exists, photos)))

    def label_files_in(self, folder: Path) -> list[Path]:
        return [
            file
            for file in super().label_files_in(folder)
            if file.name not in NAME_LISTS
            and not (is_split_list(file) or file.name.lower().startswith(("readme", "licen")))
        ]

    def read_sheets(self, files: Sequence[Path]) -> list[Sheet]:
        read_names = cache(_names_in)
        self._names: dict[Path, _Names] = {}
        for folder in dict.fromkeys(file.parent for file in files):
            places = [folder]
            while self.top in places[-1].parents or _may_be_inside_export(places[-1].name):
                places.append(places[-1].parent)
            names = next(filter(None, map(read_names, places)), _Names({}))
            self._names[folder] = names
            for name in names.by_number.values():
                self.names.add_listed(name)
        if self.options.needs_classes and not all(n.by_number for n in self._names.values()):
            self.notes.append("No data.yaml or classes.txt names the classes, so numbers do.")
        return super().read_sheets(files)

    def parse(self, file: Path) -> Iterator[Sheet]:
        sheet = Sheet(file, "")
        for place, line in enumerate(read_text(file).splitlines(), start=1):
            try:
                if line := line.partition("#")[0].strip():
                    sheet.shapes.append(_shape(line, f"line {place}", self._names[file.parent]))
            except ValueError as error:
                sheet.leave_out(f"line {place}", f"{error}.")
        yield sheet

    def drawn_on(self, sheet: Sheet, upright: tuple[int, int], turn: int) -> str:
        """Fractions fit either way, and YOLO's trainers turn photos upright."""
        return "upright"

    @classmethod
    def write(cls, path: Path, images: Iterable[LabelledImage], classes: dict[str, int]) -> None:
        numbers = {name: number for number, name in enumerate(classes)}
        for image in images:
            _, label = place_image(image, path / "images", path / "labels", ".txt")
            # Trainers take a file as all boxes or all polygons.
            has_masks = any(segment.mask for segment in image.segments)
            with label.open("w") as stream:
                for segment in image.segments:
                    points = _polygon(segment, image) if has_masks else _centred_box(segment)
                    fractions = (points / (image.width, image.height)).clip(0, 1).ravel()
                    print(numbers[segment.name], *(f"{n:.6f}" for n in fractions), file=stream)
        data = {"train": "images", "val": "images", "nc": len(classes), "names": list(classes)}
        text = yaml.safe_dump(data, allow_unicode=True, sort_keys=False)
        (path / "data.yaml").write_text(text, "utf-8")
        (path / "labels").mkdir(exist_ok=True)
        (path / "classes.txt").write_text("".join(f"{name}\n" for name in classes), "utf-8")


def _may_be_inside_export(name: str) -> bool:
    """Also names such as `obj_train_data`, since only a list of classes is sought above it."""
    return is_role_folder(name) or bool(split_of(name))


def _names_in(folder: Path) -> _Names | None:
    files = sorted(folder.glob("*.y*ml"), key=lambda file: (file.stem != "data", file))
    for file in filter(Path.is_file, files):
        if not re.search(r"^names\s*:", text := read_text(file), re.MULTILINE):
            continue
        try:
            data = yaml.load(text, yaml.BaseLoader)  # keeps names such as `no` and `007` as text
            names = data["names"]
            if isinstance(names, str):
                raise ValueError("`names` must be a list or a mapping")
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            return _Names({int(key): str(name) for key, name in pairs}, "kpt_shape" in data)
        except (yaml.YAMLError, ValueError, TypeError, KeyError) as error:
            raise UserError(f"{file} does not name the classes: {error}.") from error
    for file in (file for pattern in NAME_LISTS for file in sorted(folder.glob(pattern))):
        return _Names(dict(enumerate(read_text(file).rstrip().splitlines())))
    return None


def _shape(line: str, where: str, names: _Names) -> Shape:
    fields = re.split(r",?\s+", line)
    fields = [field.replace(",", ".") for field in fields] if len(fields) > 1 else line.split(",")
    number, *values = map(float, fields)
    if len(values) < 4 or not number.is_integer():
        raise ValueError("a row needs a class's number, then a box or a polygon")
    name = names.by_number.get(int(number)) if names.by_number else str(int(number))
    if names.has_keypoints:
        values = values[:4]
    score = values.pop() if len(values) % 2 else None
    if len(values) > 4:
        return Shape(where, name, outline=[values], score=score)
    x, y, width, height = values
    return Shape(where, name, (x - width / 2, y - height / 2, width, height), score=score)


def _centred_box(segment: Segment) -> np.ndarray:
    x, y, width, height = segment.exact_box or segment.box
    return np.array([[x + width / 2, y + height / 2], [width, height]])


def _polygon(segment: Segment, image: LabelledImage) -> np.ndarray:
    """One polygon, which goes out to each further piece and back along the same line."""
    if not (pieces := outlines(segment, image)):
        return np.reshape(corners(segment.exact_box or segment.box), (-1, 2))
    if len(pieces) == 1:
        return pieces[0]
    closed = [np.concatenate([piece, piece[:1]]) for piece in pieces]
    return np.concatenate([*closed, *(piece[:1] for piece in pieces[-2:0:-1])])
