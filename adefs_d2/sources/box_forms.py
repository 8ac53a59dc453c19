"""Finds boxes written in another form than their format's. Cutting them to fit would hide that."""

import math
from collections.abc import Sequence

from adefs_d2.common.errors import UserError
from adefs_d2.sources.frames import drawable_sizes, overshoots
from adefs_d2.sources.shapes import Sheet, Size, looks_like_fractions

SAMPLED_IMAGES = 300


class BoxFormError(UserError):
    """The labels are for these images, but cannot be trusted."""


def check_box_form(sheets: Sequence[Sheet], where: object, form: str, in_fractions: bool) -> None:
    """`form` says how the format's boxes are written."""
    boxes: list[tuple[Sequence[float], list[Size]]] = []
    drawn = [sheet for sheet in sheets if sheet.shapes]
    for sheet in drawn[:: len(drawn) // SAMPLED_IMAGES + 1]:
        sizes = [(1000, 1000)] if in_fractions else drawable_sizes(sheet)
        for shape in sheet.shapes:
            box = shape.bounds()
            if sizes and box and len(box) == 4 and all(map(math.isfinite, box)):
                boxes.append(([1000 * value for value in box] if in_fractions else box, sizes))
    if boxes and (finding := _diagnose(boxes, in_fractions)):
        raise BoxFormError(f"The boxes of {where} {finding}. They must be {form}: convert them.")


def _diagnose(boxes: list[tuple[Sequence[float], list[Size]]], in_fractions: bool) -> str:
    total = len(boxes)
    if in_fractions and sum(max(box[2:]) > 1500 for box, _ in boxes) > total / 2:
        return "look like pixels"
    if not in_fractions and sum(looks_like_fractions(box) for box, _ in boxes) > total / 2:
        return "look like fractions of the image"
    inverted = sum(min(box[2:]) < 0 for box, _ in boxes)
    if inverted > max(1, total / 3):
        return f"are inverted ({inverted} of {total}), as if corners and sizes were confused"
    leaving = sum(all(overshoots(box, size) for size in sizes) for box, sizes in boxes)
    share = f"{leaving} of {total} leave the image"
    as_corners = sum(_fits_as_corners(box, sizes, in_fractions) for box, sizes in boxes)
    if leaving >= total / 10 and as_corners >= 0.95 * total:
        return f"look like corners, [x1, y1, x2, y2]: {share}"
    if leaving > max(4, total / 2):
        return f"are in another form, or for larger images: {share}"
    return ""


def _fits_as_corners(box: Sequence[float], sizes: list[Size], centred: bool) -> bool:
    x, y, right, bottom = box
    left, top = (x + right / 2, y + bottom / 2) if centred else (x, y)
    read_again = (left, top, right - left, bottom - top)
    return min(read_again[2:]) > 0 and not all(overshoots(read_again, size) for size in sizes)
