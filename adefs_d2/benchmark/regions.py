"""From an image's labels to its regions, their crop boxes and their parts."""

import math

import numpy as np
from msgspec.structs import replace

from adefs_d2.sources.label_maps import check_region_count, cut_label_map, is_large_enough
from adefs_d2.sources.records import Box, LabelledImage, Part, Segment

CONTEXT_RATIO = 2.7
CROP_BOX_GROWTH = CONTEXT_RATIO**0.5  # of each side, to the area of a benchmark's crop box


def find_regions(image: LabelledImage, *, instances: bool) -> LabelledImage:
    """The image with its label map cut into segments, and the slivers among them marked."""
    if image.label_map is not None:
        return replace(
            image, label_map=None, segments=cut_label_map(image, image.label_map, instances)
        )
    check_region_count(len(image.segments), image)
    boxes = np.array([segment.box for segment in image.segments]).reshape(-1, 4)
    large = is_large_enough(boxes, image.height, image.width)
    segments = [
        segment if kept or segment.crop_box else replace(segment, is_region=False)
        for segment, kept in zip(image.segments, large, strict=True)
    ]
    return replace(image, segments=segments)


def draw_crop_box(box: Box, height: int, width: int, rng: np.random.Generator) -> Box:
    """The box grown to `CONTEXT_RATIO` times its area, off centre, as far as the image allows."""
    axis, growth, x_share, y_share = rng.random(4).tolist()
    factor = 1 + growth * (CONTEXT_RATIO - 1)
    x_factor = factor if axis < 0.5 else CONTEXT_RATIO / factor
    x, crop_width = _grow(box[0], box[2], x_factor, x_share, width)
    y, crop_height = _grow(box[1], box[3], CONTEXT_RATIO / x_factor, y_share, height)
    return x, y, crop_width, crop_height


def _grow(start: int, length: int, factor: float, share: float, limit: int) -> tuple[int, int]:
    grown = min(limit, round(length * factor))
    start -= math.floor(share * (grown - length + 1))
    return min(max(start, 0), limit - grown), grown


def assign_parts(regions: list[Segment], parts: list[Part]) -> list[list[int]]:
    """For each region, the classes of the parts that overlap it more than others of its class."""
    assigned: list[set[int]] = [set() for _ in regions]
    if regions:
        boxes = np.array([region.box for region in regions])
        class_ids = np.array([region.class_id for region in regions])
        starts, ends = boxes[:, :2], boxes[:, :2] + boxes[:, 2:]
        for part in parts:
            x, y, width, height = part.box
            sides = np.minimum(ends, (x + width, y + height)) - np.maximum(starts, (x, y))
            overlap = sides.clip(0).prod(axis=1) * (class_ids == part.owner_class_id)
            if overlap.any():
                assigned[overlap.argmax()].add(part.class_id)
    return [sorted(part_ids) for part_ids in assigned]
