"""Labels as a tool's file gives them, and their conversion to checked segments."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec import Struct
from pycocotools import mask as coco_mask

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import printable
from adefs_d2.common.images import TURNS
from adefs_d2.common.masks import decode_counts
from adefs_d2.sources.records import ExactBox, Segment, touched_pixels

BAD_BOXES = "bad boxes"
BAD_MASKS = "masks that do not fit, whose boxes are used"
NOT_REGIONS = "points, lines and tags"

Size = tuple[int, int]  # height, width


class Runs(Struct):
    """A COCO run-length mask of the whole image."""

    size: Size = (0, 0)  # some tools write {} for no mask
    counts: str | list[int] = ""


class Patch(Struct):
    """A mask of a part of the image, as run lengths along its rows that start with background."""

    left: int
    top: int
    width: int
    counts: list[int]


class Shape(Struct):
    """One drawn object, not yet checked. It has a box, an outline or mask, or both."""

    where: str  # such as "line 3"
    name: str | None = None
    box: Sequence[float] | None = None  # x, y, width, height
    outline: list[list[float]] | Runs | Patch | None = None  # polygons are [x1, y1, x2, y2, ...]
    is_crowd: bool = False
    id: int | None = None
    score: float | None = None
    class_id: int = 0

    def bounds(self) -> Sequence[float] | None:
        """The box, or that of the polygons."""
        if self.box or not isinstance(self.outline, list):
            return self.box
        points = [number for polygon in self.outline for number in polygon]
        return bounding_box(points) if points and len(points) % 2 == 0 else None


class Sheet(Struct):
    """All that a label file says about one image."""

    label_file: Path
    image_name: str  # as the file gives it
    size: Size | None = None  # as the file states it
    shapes: list[Shape] = []
    left_out: list[tuple[str, str]] = []
    fault: str = ""  # why the whole sheet is unusable
    id: int | str | None = None
    split: str = ""
    boxes_on: str | None = None  # which pixels the tool shows, if that is known
    has_pixels: bool = False  # the label file embeds the image
    image: Path | None = None

    def leave_out(self, where: str, problem: object, reason: str = BAD_BOXES) -> None:
        self.left_out.append((reason, f"{printable(self.label_file)}, {where}: {problem}"))


def stated_size(height: object, width: object) -> Size | None:
    """None if the tool wrote nothing, zero or nonsense."""
    try:
        size = round(float(str(height))), round(float(str(width)))
    except (ValueError, OverflowError):
        return None
    return size if min(size) > 0 else None


def number(text: str | None) -> float:
    """A coordinate, with a decimal point or comma. Raises ValueError."""
    whole, comma, decimals = (text or "").strip().partition(",")
    if comma and len(decimals) == 3 and whole.strip("-0"):
        raise ValueError(f"{text!r} may have a decimal comma or a thousands comma")
    try:
        return float(f"{whole}.{decimals}" if comma else whole)
    except ValueError:
        raise ValueError(f"{text!r} is not a number" if whole else "a number is missing") from None


def bounding_box(points: Sequence[float]) -> ExactBox:
    """The box around a flat list of x and y."""
    xs, ys = points[0::2], points[1::2]
    return min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)


def box_of_corners(left: float, top: float, right: float, bottom: float) -> ExactBox:
    """As x, y, width and height."""
    return left, top, right - left, bottom - top


def corners(box: Sequence[float]) -> list[float]:
    """The box as a polygon."""
    x, y, width, height = box
    return [x, y, x + width, y, x + width, y + height, x, y + height]


def ellipse(x: float, y: float, x_radius: float, y_radius: float) -> list[float]:
    """As a polygon: a flat list of x and y."""
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    points = np.stack([x + x_radius * np.cos(angles), y + y_radius * np.sin(angles)], axis=1)
    return points.round(6).ravel().tolist()


def rotated(points: Sequence[float], degrees: float) -> list[float]:
    """The points turned clockwise about the centre of their bounding box."""
    x, y, width, height = bounding_box(points)
    centre = np.array([x + width / 2, y + height / 2])
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    turned = (np.reshape(points, (-1, 2)) - centre) @ [[cos, sin], [-sin, cos]] + centre
    return turned.round(6).ravel().tolist()


def rotated_box(box: Sequence[float], degrees: float) -> Sequence[float]:
    """The upright box around a turned one."""
    return bounding_box(rotated(corners(box), degrees)) if degrees % 360 else box


def looks_like_fractions(box: Sequence[float]) -> bool:
    """Whether the box seems to be in shares of the image, not in pixels."""
    return max(map(abs, box)) <= 1.001 and any(value % 1 for value in box)


def clip_box(box: Sequence[float] | None, size: Size, what: str = "it") -> ExactBox:
    """The part of the box that is in the image. The error for a bad box starts with `what`."""
    if not box or len(box) != 4 or not all(map(math.isfinite, box)):
        raise UserError(f"{what} needs a bbox: [x, y, width, height].")
    x, y, width, height = box
    if size[0] > 2 and looks_like_fractions(box):
        raise UserError(f"{what} is {list(box)}, which looks like fractions, not pixels.")
    right, bottom = min(size[1], x + width), min(size[0], y + height)
    if min(width, height) < 0 or x >= size[1] or y >= size[0] or min(right, bottom) <= 0:
        raise UserError(
            f"{what} is {list(box)}, which is inverted or outside the {size[1]}x{size[0]} image."
        )
    left, top = max(0, x), max(0, y)
    return left, top, round(right - left, 6), round(bottom - top, 6)


def in_pixels(shape: Shape, size: Size) -> Shape:
    """A shape that was given in fractions of the image."""

    def scaled(values: Sequence[float]) -> list[float]:
        # Rounding undoes the error of five or six decimals, which would add a pixel to the box.
        return [round(value * size[1 - n % 2], 1) for n, value in enumerate(values)]

    outline = [scaled(p) for p in shape.outline] if isinstance(shape.outline, list) else None
    box = bounding_box(scaled(corners(shape.box))) if shape.box else None
    return Shape(shape.where, shape.name, box, outline, score=shape.score, class_id=shape.class_id)


def make_segment(shape: Shape, size: Size, turn: int) -> tuple[Segment, str]:
    """The upright segment, and what was wrong with its mask if only its box could be used.

    The shape was drawn on an image of `size`, which the EXIF orientation `turn` makes upright.
    """
    mask, mask_fault = None, ""
    try:
        mask = _rasterise(shape.outline, size)
    except ValueError as error:
        if not shape.box:
            raise UserError(f"{error}.") from error
        mask_fault = f"{error}."
    area = int(coco_mask.area(mask)) if mask else 0
    bounds = shape.bounds() or (coco_mask.toBbox(mask).tolist() if area else None)
    box = clip_box(bounds, size)
    if not (box[2] and box[3]):
        raise UserError("it has no area.")
    if turn != 1:
        box, mask = _turn_box(box, size, turn), _turn_mask(mask, turn) if mask else None
    pixels = touched_pixels(box)
    segment = Segment(
        shape.class_id,
        pixels,
        area or pixels[2] * pixels[3],
        mask["counts"].decode() if mask and area else None,
        is_region=not shape.is_crowd,
        exact_box=box,
        id=shape.id,
        score=shape.score,
    )
    return segment, mask_fault


def _rasterise(outline: list[list[float]] | Runs | Patch | None, size: Size) -> dict | None:
    """Checked here, because pycocotools' C code trusts lengths and coordinates."""
    fault = "its mask does not fit the image"
    if isinstance(outline, Patch):
        return _place(outline, size, fault)
    if isinstance(outline, Runs):
        if not (counts := outline.counts):
            return None
        lengths = decode_counts(counts).tolist() if isinstance(counts, str) else counts
        if outline.size != size or sum(lengths) != size[0] * size[1] or min(lengths) < 0:
            raise ValueError(fault)
        return coco_mask.frPyObjects({"counts": lengths, "size": size}, *size)
    polygons = [np.array(points, float) for points in outline or [] if len(points) >= 6]
    if any(len(points) % 2 or not (abs(points) <= 4 * max(size)).all() for points in polygons):
        raise ValueError(fault)
    return coco_mask.merge(coco_mask.frPyObjects(polygons, *size)) if polygons else None


def _place(patch: Patch, size: Size, fault: str) -> dict:
    height, rest = divmod(sum(patch.counts), max(1, patch.width))
    fits = patch.top + height <= size[0] + 1 and 0 < patch.width <= size[1] + 1 - patch.left
    if rest or not fits or min(patch.left, patch.top, *patch.counts) < 0:
        raise ValueError(fault)
    pixels = np.repeat(np.arange(len(patch.counts)) % 2 == 1, patch.counts).reshape(-1, patch.width)
    whole = np.zeros(size, np.uint8, order="F")
    window = whole[patch.top : patch.top + height, patch.left : patch.left + patch.width]
    window[:] = pixels[: window.shape[0], : window.shape[1]]
    return coco_mask.encode(whole)


def _turn_box(box: ExactBox, size: Size, turn: int) -> ExactBox:
    (x, y, width, height), (swaps, mirrors_x, mirrors_y) = box, TURNS[turn]
    if swaps:
        x, y, width, height, size = y, x, height, width, size[::-1]
    x = round(size[1] - x - width, 6) if mirrors_x else x
    y = round(size[0] - y - height, 6) if mirrors_y else y
    return x, y, width, height


def _turn_mask(mask: dict, turn: int) -> dict:
    swaps, mirrors_x, mirrors_y = TURNS[turn]
    pixels = coco_mask.decode(mask).T if swaps else coco_mask.decode(mask)
    mirrored = pixels[:: -1 if mirrors_y else 1, :: -1 if mirrors_x else 1]
    return coco_mask.encode(np.asfortranarray(mirrored))
