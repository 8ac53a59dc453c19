"""The parts of a COCO or LVIS JSON file, as loosely as tools write them."""

from typing import Annotated, Any

import msgspec
from msgspec import Struct

from adefs_d2.sources.shapes import Runs, Shape, rotated_box

Int64 = Annotated[int, msgspec.Meta(gt=-(2**63), le=2**63 - 1)]


def plain_id(value: Any) -> Any:
    """Some tools give an id as text, or as 3.0, in one list and as a number in another."""
    if isinstance(value, str) and value.isascii() and value.isdecimal() and len(value) < 19:
        return int(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, int | str) else None


class CocoImage(Struct):
    """An entry of `images`, as tools really write it."""

    id: Int64 | str
    file_name: str | None = None
    coco_url: str | None = None
    path: Any = None
    height: Any = None
    width: Any = None

    @property
    def url_end(self) -> str:
        """LVIS has no file names, or stale ones: its path is the end of the URL."""
        return "/".join((self.coco_url or "").split("/")[-2:])


class CocoCategory(Struct):
    """An entry of `categories`."""

    id: Int64 | str
    name: str | int
    synset: str | None = None


class CocoAnnotation(Struct):
    """An entry of `annotations`, as tools really write it."""

    category_id: Any = None
    id: Any = None
    bbox: list[float] | None = None
    segmentation: Any = None
    iscrowd: bool | int | None = None
    attributes: Any = None
    score: float | None = None

    def shape(self, where: str, name: str | None) -> Shape:
        """Raises ValueError."""
        attributes = self.attributes if isinstance(self.attributes, dict) else {}
        box, outline, number = self.bbox, self._outline(), plain_id(self.id)
        if box and len(box) == 4 and (degrees := attributes.get("rotation")):
            box = list(rotated_box(box, float(str(degrees))))
        # CVAT, which always writes `occluded`, marks each painted mask as a crowd.
        is_painted = "occluded" in attributes and isinstance(outline, Runs)
        is_crowd = bool(self.iscrowd) and not is_painted
        number = number if isinstance(number, int) and abs(number) < 2**63 else None
        return Shape(where, name, box, outline, is_crowd, number, self.score)

    def _outline(self) -> list[list[float]] | Runs | None:
        if not (shapes := self.segmentation):
            return None
        if isinstance(shapes, dict):
            return msgspec.convert(shapes, Runs, strict=False)
        if isinstance(shapes, list) and not isinstance(shapes[0], list):
            shapes = [shapes]  # one polygon, without the list around it
        polygons = msgspec.convert(shapes, list[list[float]], strict=False)
        if len(polygons) > 2 and all(len(points) == 2 for points in polygons):
            return [[value for point in polygons for value in point]]
        return [points for points in polygons if len(points) >= 6]


class CocoFile(Struct):
    """The parts of a COCO or LVIS file that we read."""

    images: list[CocoImage]
    annotations: list[Any] | None = None  # checked one by one, so that a bad one costs only itself
    categories: list[CocoCategory] | None = None
    info: Any = None
