"""From an image's labels to its regions, their crop boxes and their parts."""

import math

import numpy as np
from msgspec.structs import replace

from adefs_d2.common.errors import UserError
from adefs_d2.common.masks import encode_runs
from adefs_d2.sources.label_runs import LabelRuns
from adefs_d2.sources.records import Box, LabelledImage, Part, Segment

CONTEXT_RATIO = 2.7
MAX_REGIONS_PER_IMAGE = 5000  # the fullest images of ADE20K and LVIS have hundreds


def is_large_enough(boxes: np.ndarray, height: int, width: int) -> np.ndarray:
    """The authors' rule on area and aspect. It measures extents from pixel centre to centre."""
    dx, dy = boxes[:, 2] - 1, boxes[:, 3] - 1
    return (dx * dy > min(100, height * width / 900)) & (10 * dx > dy) & (dx < 10 * dy)


def find_regions(image: LabelledImage, *, instances: bool) -> LabelledImage:
    """The image with its label map cut into segments, and the slivers among them marked."""
    if image.label_map is not None:
        return replace(image, label_map=None, segments=_cut(image, image.label_map, instances))
    _check_count(len(image.segments), image)
    boxes = np.array([segment.box for segment in image.segments]).reshape(-1, 4)
    large = is_large_enough(boxes, image.height, image.width)
    segments = [
        segment if kept or segment.crop_box else replace(segment, is_region=False)
        for segment, kept in zip(image.segments, large, strict=True)
    ]
    return replace(image, segments=segments)


def _cut(image: LabelledImage, labels: LabelRuns, instances: bool) -> list[Segment]:
    numbers = labels.annotated_instances() if instances else labels.components()
    order, first, boxes = labels.group(numbers)
    large = is_large_enough(boxes, labels.height, labels.width)
    _check_count(int(np.count_nonzero(labels.class_ids[order[first[large]]])), image)
    # The slivers of a class become one segment, so that noise cannot make millions.
    order, first, boxes = labels.group(
        np.where(large[numbers], numbers, len(large) + labels.class_ids)
    )
    segments, all_ends = [], labels.ends
    for runs, box in zip(np.split(order, first[1:]), boxes.tolist(), strict=True):
        if class_id := int(labels.class_ids[runs[0]]):
            starts, ends = labels.starts[runs], all_ends[runs]
            mask = encode_runs(starts, ends, labels.height, labels.width)
            area, is_region = int((ends - starts).sum()), bool(large[numbers[runs[0]]])
            segments.append(Segment(class_id, tuple(box), area, mask, is_region))
    return segments


def _check_count(count: int, image: LabelledImage) -> None:
    if count > MAX_REGIONS_PER_IMAGE:
        raise UserError(
            f"{image.file_name} has {count:,} regions; the limit is {MAX_REGIONS_PER_IMAGE:,}."
        )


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
