"""COCO and LVIS JSON, with polygons, run lengths or boxes only."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from pycocotools import mask as coco_mask

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import atomic_write, printable, read_json
from adefs_d2.sources.base import register_source
from adefs_d2.sources.coco_file import CocoAnnotation, CocoFile, CocoImage, plain_id
from adefs_d2.sources.image_finder import Found
from adefs_d2.sources.label_files import LabelFiles, both_ends
from adefs_d2.sources.records import LabelledImage, Segment
from adefs_d2.sources.shapes import Sheet, stated_size

OUR_INFO = {"description": "Model-labelled by adefs", "boxes_on": "upright"}
OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")


@register_source
class Coco(LabelFiles):
    """One JSON file for each split, as COCO, LVIS, Roboflow, CVAT, Label Studio and VIA have it."""

    title = "COCO"
    suffixes = (".json",)
    box_form = "[x, y, width, height] in pixels"
    writes, output_suffix = "coco", ".json"

    @classmethod
    def recognises(cls, path: Path) -> bool:
        """Any JSON file that is named, but LabelMe's, so that its faults are explained."""
        is_json = path.suffix.lower() == ".json" and path.is_file()
        return is_json and (cls.owns(path) or b'"shapes"' not in both_ends(path))

    @classmethod
    def owns(cls, file: Path) -> bool:
        text = both_ends(file)
        if OUR_INFO["description"].encode() in text:
            return False  # results are read only when they are named
        has_keys = re.search(rb'"images"\s*:\s*\[\s*\{|"(image_id|coco_url)"\s*:', text)
        is_object = text.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")
        # A damaged file with Roboflow's name is reported, or its split would vanish.
        return bool(has_keys and is_object) or file.name.endswith(".coco.json")

    def read_sheets(self, files: Sequence[Path]) -> list[Sheet]:
        self._urls: dict[str, str] = {}
        if any(file.name.startswith("instances_") for file in files):
            files = [file for file in files if not file.name.startswith(OTHER_TASKS)]
        return super().read_sheets(files)

    def parse(self, file: Path) -> Iterator[Sheet]:
        try:
            content = msgspec.convert(read_json(file), CocoFile, strict=False)
        except msgspec.ValidationError as error:
            raise UserError(f"{file} is not in COCO's format: {error}.") from error
        names, sheets = self._categories(file, content), self._sheets(file, content)
        for place, entry in enumerate(content.annotations or [], start=1):
            fields = entry if isinstance(entry, dict) else {}
            where = f"annotation {fields['id']}" if "id" in fields else f"annotation no. {place}"
            if not (sheet := sheets.get(plain_id(fields.get("image_id")))):
                problem = f"it has an image_id that the file lacks: {fields.get('image_id')}."
                self.left_out.add("boxes without an image", f"{file}, {where}: {problem}")
                continue
            try:
                annotation = msgspec.convert(entry, CocoAnnotation, strict=False)
                name = names.get(plain_id(annotation.category_id))
                sheet.shapes.append(annotation.shape(where, name))
            except (ValueError, msgspec.ValidationError) as error:
                sheet.leave_out(where, f"it is not in COCO's format: {error}.")
                continue
            if isinstance(annotation.attributes, dict) and "occluded" in annotation.attributes:
                sheet.boxes_on = "upright"  # as CVAT shows photos
        for sheet in sheets.values():
            sheet.shapes.sort(key=lambda shape: shape.id or 0)
            yield sheet

    def _categories(self, file: Path, content: CocoFile) -> dict[Any, str]:
        names: dict[Any, str] = {}
        for category in content.categories or []:
            number, name = plain_id(category.id), str(category.name)
            if names.setdefault(number, name) != name:
                raise UserError(
                    f"{file} has duplicate category ids: {number} is both {names[number]!r} and "
                    f"{name!r}. Give each its own."
                )
            wanted_id = number if isinstance(number, int) else None
            self.names.add_listed(name, wanted_id, category.synset or "")
        return names

    def _sheets(self, file: Path, content: CocoFile) -> dict[Any, Sheet]:
        info = content.info if isinstance(content.info, dict) else {}
        is_upright = info.get("boxes_on") == "upright" or info.get("contributor") == "Label Studio"
        sheets: dict[Any, Sheet] = {}
        for image in content.images:
            number, name = plain_id(image.id), self._image_name(file, image, info)
            sheet = Sheet(file, name, stated_size(image.height, image.width), id=number)
            sheet.boxes_on = "upright" if is_upright else None
            if (first := sheets.setdefault(number, sheet)).image_name != name:
                raise UserError(
                    f"{file} has duplicate image ids: {number} is both {first.image_name} and "
                    f"{name}. Give each its own."
                )
        return sheets

    def _image_name(self, file: Path, image: CocoImage, info: dict) -> str:
        is_ours = info == OUR_INFO and isinstance(image.path, str) and not self.options.images
        if is_ours and (file.parent / image.path).is_file():
            return image.path
        if image.file_name and image.coco_url:
            self._urls[image.file_name] = image.url_end
        return image.file_name or image.url_end

    def find_listed(self, names: list[str], file: Path) -> list[Found | None]:
        found = super().find_listed(names, file)
        if self._urls and not all(found):
            urls = [self._urls.get(name, name) for name in names]
            by_url = super().find_listed(urls, file)
            return [first or second for first, second in zip(found, by_url, strict=True)]
        return found

    @classmethod
    def write(cls, path: Path, images: Iterable[LabelledImage], classes: dict[str, int]) -> None:
        encode, image_ids, annotation_ids = msgspec.json.encode, _Ids(), _Ids()
        categories = [{"id": number, "name": name} for name, number in classes.items()]
        folder = path.resolve().parent
        # The annotations wait on disk while the images are listed.
        with atomic_write(path) as stream, tempfile.TemporaryFile(dir=folder) as waiting:
            stream.write(b'{"info":%b,\n"categories":%b,' % (encode(OUR_INFO), encode(categories)))
            stream.write(b'\n"images":[')
            for place, image in enumerate(images):
                entry = _image_entry(image, image_ids.take(image.id), folder)
                stream.write((b",\n" if place else b"\n") + encode(entry))
                for segment in image.segments:
                    fields = {"id": annotation_ids.take(segment.id), "image_id": entry["id"]}
                    fields |= {"category_id": classes[segment.name], **_geometry(segment, image)}
                    waiting.write((b",\n" if waiting.tell() else b"\n") + encode(fields))
            stream.write(b'],\n"annotations":[')
            waiting.seek(0)
            shutil.copyfileobj(waiting, stream)
            stream.write(b"]}\n")


class _Ids:
    """Keeps the input's ids, and numbers what has none or repeats one."""

    def __init__(self) -> None:
        self._kept: set[int | str] = set()
        self._last = 0

    def take(self, wanted: int | str | None) -> int | str:
        is_numbered = isinstance(wanted, int) and 0 < wanted <= self._last
        if wanted is not None and wanted not in self._kept and not is_numbered:
            self._kept.add(wanted)
            return wanted
        self._last += 1
        while self._last in self._kept:
            self._last += 1
        return self._last


def _image_entry(image: LabelledImage, number: int | str, folder: Path) -> dict[str, Any]:
    entry = {"id": number, "file_name": printable(image.file_name)}
    entry |= {"width": image.width, "height": image.height}
    if isinstance(image.source, Path):
        entry["path"] = printable(os.path.relpath(image.source, folder))
    return entry


def _geometry(segment: Segment, image: LabelledImage) -> dict[str, Any]:
    box = [round(value, 2) for value in segment.exact_box or segment.box]
    fields = {"bbox": box, "area": round(box[2] * box[3], 2), "iscrowd": 0, "segmentation": []}
    if segment.mask:
        mask = {"size": [image.height, image.width], "counts": segment.mask}
        fields |= {"segmentation": mask, "area": int(coco_mask.area(mask))}
    return fields if segment.score is None else fields | {"score": round(segment.score, 5)}
