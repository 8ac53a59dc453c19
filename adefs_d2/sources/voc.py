"""Pascal VOC's XML, as labelImg, Roboflow and CVAT also write it."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from adefs_d2.common.files import printable
from adefs_d2.sources.base import register_source
from adefs_d2.sources.records import LabelledImage
from adefs_d2.sources.shapes import (
    Shape,
    Sheet,
    box_of_corners,
    looks_like_fractions,
    number,
    rotated_box,
    stated_size,
)
from adefs_d2.sources.sidecar_files import SidecarFiles
from adefs_d2.sources.writing import place_image
from adefs_d2.sources.xml_files import read_xml, root_tag

CORNERS = ("xmin", "ymin", "xmax", "ymax")


@register_source
class Voc(SidecarFiles):
    """One XML file an image. Its corners count pixels from 1, and both are inside the box."""

    title = "Pascal VOC"
    suffixes = (".xml",)
    box_form = "xmin, ymin, xmax and ymax in pixels"
    writes = "voc"

    @classmethod
    def owns(cls, file: Path) -> bool:
        return root_tag(file) == "annotation"

    def parse(self, file: Path) -> Iterator[Sheet]:
        root = read_xml(file, "annotation")
        size = stated_size(root.findtext("size/height"), root.findtext("size/width"))
        sheet = Sheet(file, root.findtext("filename", "").strip(), size)
        sheet.boxes_on = "upright" if root.findtext("source/boxes_on") == "upright" else None
        for place, item in enumerate(root.findall("object"), start=1):
            try:
                sheet.shapes.append(_shape(item, f"object {place}"))
            except ValueError as error:
                sheet.leave_out(f"object {place}", f"{error}.")
        yield sheet

    @classmethod
    def write(cls, path: Path, images: Iterable[LabelledImage], classes: dict[str, int]) -> None:
        for folder in ("Annotations", "ImageSets/Main"):
            (path / folder).mkdir(parents=True)
        with (path / "ImageSets/Main/default.txt").open("w", encoding="utf-8") as listing:
            for image in images:
                photo, label = place_image(image, path / "JPEGImages", path / "Annotations", ".xml")
                indent(tree := ElementTree(_annotation(image, printable(photo.name))))
                tree.write(label, encoding="utf-8")
                listing.write(f"{printable(photo.stem)}\n")
        # CVAT takes the classes from this file, whose fields are parted by colons.
        rows = "".join(f"{name}:::\n" for name in classes)
        (path / "labelmap.txt").write_text(f"# label:color_rgb:parts:actions\n{rows}", "utf-8")


def _shape(item: Element, where: str) -> Shape:
    shape = Shape(where, item.findtext("name", "").strip())
    if (polygon := item.find("polygon")) is not None:
        leaves = [node for node in polygon.iter() if node.tag[0] in "xy"]
        shape.outline = [[number(node.text) for node in leaves]]
    if (turned := item.find("robndbox")) is not None:
        x, y, width, height, angle = (
            number(turned.findtext(tag)) for tag in ("cx", "cy", "w", "h", "angle")
        )
        shape.box = rotated_box((x - width / 2, y - height / 2, width, height), math.degrees(angle))
    elif (box := item.find("bndbox")) is not None:
        left, top, right, bottom = values = [number(box.findtext(tag)) for tag in CORNERS]
        if (left, top) == (right, bottom):
            raise ValueError("it has no area")
        shift = 0 if looks_like_fractions(values) else 1
        degrees = item.findtext("attributes/attribute[name='rotation']/value") or "0"
        upright = box_of_corners(left - shift, top - shift, right, bottom)
        shape.box = rotated_box(upright, number(degrees))
    return shape


def _annotation(image: LabelledImage, file_name: str) -> Element:
    def add(parent: Element, **children: object) -> None:
        for tag, value in children.items():
            SubElement(parent, tag).text = str(value)

    root = Element("annotation")
    add(root, folder="JPEGImages", filename=file_name)
    add(SubElement(root, "source"), annotation="Model-labelled by adefs", boxes_on="upright")
    add(SubElement(root, "size"), width=image.width, height=image.height, depth=3)
    for segment in image.segments:
        item, (x, y, width, height) = SubElement(root, "object"), segment.box
        add(item, name=segment.name, pose="Unspecified", truncated=0, difficult=0)
        add(SubElement(item, "bndbox"), xmin=x + 1, ymin=y + 1, xmax=x + width, ymax=y + height)
    return root
