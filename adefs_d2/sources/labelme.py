"""LabelMe's JSON, which X-AnyLabeling also writes."""

import base64
import json
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import read_json
from adefs_d2.common.images import open_image
from adefs_d2.sources.base import register_source
from adefs_d2.sources.label_files import both_ends
from adefs_d2.sources.records import LabelledImage, Segment
from adefs_d2.sources.shapes import (
    NOT_REGIONS,
    Patch,
    Shape,
    Sheet,
    bounding_box,
    ellipse,
    stated_size,
)
from adefs_d2.sources.sidecar_files import SidecarFiles
from adefs_d2.sources.writing import outlines, place_image

VERSION = "5.4.1"  # of LabelMe, whose files ours are laid out like


class _Drawn(msgspec.Struct):
    points: list[tuple[float, float]]
    label: str | int | None = None
    shape_type: str | None = None
    group_id: int | str | None = None
    mask: str | None = None
    score: float | None = None


@register_source
class LabelMe(SidecarFiles):
    """One JSON file an image, which may hold the image too."""

    title = "LabelMe"
    suffixes = (".json",)
    box_form = "points in pixels"
    writes = "labelme"

    @classmethod
    def owns(cls, file: Path) -> bool:
        return bool(re.search(rb'"shapes"\s*:\s*\[', both_ends(file)))

    def parse(self, file: Path) -> Iterator[Sheet]:
        content = read_json(file)
        if not isinstance(content, dict) or not isinstance(content.get("shapes"), list):
            raise UserError(f"{file} is not in LabelMe's format: it has no list of shapes.")
        size = stated_size(content.get("imageHeight"), content.get("imageWidth"))
        name, has_pixels = str(content.get("imagePath") or ""), bool(content.get("imageData"))
        sheet = Sheet(file, name, size, boxes_on="upright", has_pixels=has_pixels)
        groups: dict[tuple, list[list[float]]] = {}
        for place, entry in enumerate(content["shapes"], start=1):
            try:
                drawn = msgspec.convert(entry, _Drawn, strict=False)
                shape = _shape(drawn, f"shape {place}")
            except (ValueError, OverflowError, msgspec.ValidationError, UserError) as error:
                sheet.leave_out(f"shape {place}", f"{error}.")
                continue
            if shape is None:
                sheet.left_out.append((NOT_REGIONS, ""))
                continue
            if isinstance(shape.outline, list) and drawn.group_id is not None:
                # The polygons of a group are the pieces of one object.
                pieces = groups.setdefault((shape.name, drawn.group_id), shape.outline)
                if pieces is not shape.outline:
                    pieces += shape.outline
                    continue
            sheet.shapes.append(shape)
        yield sheet

    def embedded_image(self, sheet: Sheet) -> bytes:
        try:
            return base64.b64decode(read_json(sheet.label_file)["imageData"])
        except (ValueError, TypeError) as error:
            raise UserError(f"The imageData of {sheet.label_file} is damaged: {error}.") from error

    @classmethod
    def write(cls, path: Path, images: Iterable[LabelledImage], classes: dict[str, int]) -> None:
        for image in images:
            photo, label = place_image(image, path, path, ".json")
            numbered = enumerate(image.segments, start=1)
            content: dict[str, Any] = {
                "version": VERSION,
                "flags": {},
                "shapes": [shape for n, item in numbered for shape in _entries(item, image, n)],
                "imagePath": photo.name,
                "imageData": None,
                "imageHeight": image.height,
                "imageWidth": image.width,
            }
            label.write_text(json.dumps(content))


def _shape(drawn: _Drawn, where: str) -> Shape | None:
    kind, points = drawn.shape_type or "polygon", [n for point in drawn.points for n in point]
    name = "" if drawn.label is None else str(drawn.label)
    shape = Shape(where, name, is_crowd=name == "__ignore__", score=drawn.score)
    if kind in ("point", "points", "line", "linestrip"):
        return None
    if len(drawn.points) < 2:
        raise ValueError("it has too few points")
    if kind == "polygon":
        shape.outline = [points]
    elif kind == "circle":
        radius = math.dist(*drawn.points[:2])
        shape.outline = [ellipse(*drawn.points[0], radius, radius)]
    elif kind == "mask" and drawn.mask:
        shape.outline = _patch(drawn.mask, *bounding_box(points)[:2])
    else:  # rectangles, turned or not, with their corners in any order
        shape.box = bounding_box(points)
    return shape


def _patch(text: str, left: float, top: float) -> Patch:
    with open_image(base64.b64decode(text), "its mask") as image:
        pixels = np.asarray(image.convert("L")) > 0
    edges = np.flatnonzero(np.diff(pixels.ravel(), prepend=False))
    counts = np.diff(edges, prepend=0, append=pixels.size).tolist()
    return Patch(int(left), int(top), pixels.shape[1], counts)


def _entries(segment: Segment, image: LabelledImage, group: int) -> list[dict[str, Any]]:
    x, y, width, height = segment.exact_box or segment.box
    polygons = [points.tolist() for points in outlines(segment, image)]
    rectangle = np.round([[x, y], [x + width, y + height]], 2).tolist()
    score = {} if segment.score is None else {"score": round(segment.score, 5)}
    return [
        {
            "label": segment.name,
            "points": points,
            "group_id": group if len(polygons) > 1 else None,
            "description": "",
            "shape_type": "polygon" if polygons else "rectangle",
            "flags": {},
            **score,
        }
        for points in polygons or [rectangle]
    ]
