"""Cuts a label map into segments."""

import numpy as np

from adefs_d2.common.errors import UserError
from adefs_d2.common.masks import encode_runs
from adefs_d2.sources.label_runs import LabelRuns
from adefs_d2.sources.records import LabelledImage, Segment

MAX_REGIONS_PER_IMAGE = 5000  # the fullest images of ADE20K and LVIS have hundreds


def is_large_enough(boxes: np.ndarray, height: int, width: int) -> np.ndarray:
    """The authors' rule on area and aspect. It measures extents from pixel centre to centre."""
    dx, dy = boxes[:, 2] - 1, boxes[:, 3] - 1
    return (dx * dy > min(100, height * width / 900)) & (10 * dx > dy) & (dx < 10 * dy)


def cut_label_map(image: LabelledImage, labels: LabelRuns, instances: bool) -> list[Segment]:
    """A segment for each annotated instance, or else for each connected piece of a class."""
    numbers = labels.annotated_instances() if instances else labels.components()
    order, first, boxes = labels.group(numbers)
    large = is_large_enough(boxes, labels.height, labels.width)
    check_region_count(int(np.count_nonzero(labels.class_ids[order[first[large]]])), image)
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


def check_region_count(count: int, image: LabelledImage) -> None:
    """Refuse an image with more regions than the limit."""
    if count > MAX_REGIONS_PER_IMAGE:
        raise UserError(
            f"{image.file_name} has {count:,} regions; the limit is {MAX_REGIONS_PER_IMAGE:,}."
        )
