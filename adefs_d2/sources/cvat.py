"""CVAT's own XML, for images and for video."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from adefs_d2.sources.base import register_source
from adefs_d2.sources.label_files import LabelFiles
from adefs_d2.sources.shapes import (
    NOT_REGIONS,
    Patch,
    Shape,
    Sheet,
    box_of_corners,
    ellipse,
    number,
    rotated,
    rotated_box,
    stated_size,
)
from adefs_d2.sources.subsets import split_of
from adefs_d2.sources.xml_files import read_xml, root_tag


@register_source
class Cvat(LabelFiles):
    """`annotations.xml`, with boxes, polygons, ellipses and painted masks."""

    title = "CVAT XML"
    suffixes = (".xml",)
    box_form = "xtl, ytl, xbr and ybr in pixels"

    @classmethod
    def owns(cls, file: Path) -> bool:
        return root_tag(file) == "annotations"

    def parse(self, file: Path) -> Iterator[Sheet]:
        root = read_xml(file, "annotations")
        for label in root.iterfind("meta/*/labels/label/name"):
            self.names.add_listed(label.text or "")
        for image in root.iterfind("image"):
            size = stated_size(image.get("height"), image.get("width"))
            split = split_of(image.get("subset", ""))
            sheet = Sheet(file, image.get("name", ""), size, split=split, boxes_on="upright")
            for place, item in enumerate(image, start=1):
                _add(sheet, item, item.get("label"), f"shape {place} of {sheet.image_name}")
            yield sheet
        frames: dict[str, Sheet] = {}
        for track in root.iterfind("track"):
            for item in track:
                if item.get("outside") != "1":
                    name = f"frame_{item.get('frame', ''):0>6}"
                    sheet = frames.setdefault(name, Sheet(file, name, boxes_on="upright"))
                    _add(sheet, item, track.get("label"), f"track {track.get('id')} in {name}")
        yield from (frames[name] for name in sorted(frames))


def _add(sheet: Sheet, item: Element, name: str | None, where: str) -> None:
    def numbers(*keys: str) -> list[float]:
        return [float(item.get(key, "")) for key in keys]

    shape = Shape(where, name)
    try:
        degrees = number(item.get("rotation", "0"))
        if item.tag == "box":
            shape.box = rotated_box(box_of_corners(*numbers("xtl", "ytl", "xbr", "ybr")), degrees)
        elif item.tag == "polygon":
            shape.outline = [list(map(float, item.get("points", "").replace(";", ",").split(",")))]
        elif item.tag == "ellipse":
            shape.outline = [rotated(ellipse(*numbers("cx", "cy", "rx", "ry")), degrees)]
        elif item.tag == "mask":
            left, top, width = map(int, numbers("left", "top", "width"))
            shape.outline = Patch(left, top, width, list(map(int, item.get("rle", "").split(","))))
        else:
            sheet.left_out.append((NOT_REGIONS, ""))
            return
        sheet.shapes.append(shape)
    except (ValueError, OverflowError) as error:
        sheet.leave_out(where, f"{error}.")
