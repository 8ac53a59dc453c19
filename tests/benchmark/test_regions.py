import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco_mask

from adefs_d2.benchmark.regions import assign_parts, draw_crop_box, find_regions, is_large_enough
from adefs_d2.sources import LabelledImage, Part, Segment
from adefs_d2.sources.label_runs import read_label_runs

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)


def flood_fill(labels):
    """Each 4-connected set of (y, x) of one label."""
    unseen = set(np.ndindex(labels.shape))
    while unseen:
        queue = [unseen.pop()]
        for y, x in queue:
            for pixel in ((y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)):
                if pixel in unseen and labels[pixel] == labels[y, x]:
                    unseen.remove(pixel)
                    queue.append(pixel)
        yield frozenset(queue)


def pixels_of(segment, size):
    mask = coco_mask.decode({"size": size, "counts": segment.mask})
    return frozenset(map(tuple, np.argwhere(mask).tolist()))


@seeded
@given(st.integers(1, 24), st.integers(1, 24), st.integers(0, 999))
def test_regions_equal_a_naive_flood_fill(height, width, seed):
    rng, size = np.random.default_rng(seed), (height, width)
    labels = rng.choice([0, 255, 256, 3148], size, p=rng.dirichlet([0.7] * 4))
    colours = np.stack([labels // 256 * 10, labels % 256, rng.integers(0, 2, size)], axis=2)
    Image.fromarray(colours.astype(np.uint8)).save(png := io.BytesIO(), "PNG")
    expected, slivers = set(), set()
    for pixels in flood_fill(labels):
        ys, xs = zip(*pixels, strict=True)
        dx, dy = max(xs) - min(xs), max(ys) - min(ys)
        if not (class_id := labels[ys[0], xs[0]]):
            continue
        if dx * dy > min(100, height * width / 900) and 0.1 < dx / dy < 10:
            expected.add((class_id, (min(xs), min(ys), dx + 1, dy + 1), len(pixels), pixels))
        else:
            slivers |= pixels

    image = LabelledImage("a", *size, label_map=read_label_runs(png.getvalue(), "a", size))
    segments = find_regions(image, instances=False).segments
    assert {(s.class_id, s.box, s.area, pixels_of(s, size)) for s in segments if s.is_region} == (
        expected
    )
    assert set().union(*(pixels_of(s, size) for s in segments if not s.is_region)) == slivers


def test_the_size_rule_is_strict_at_its_limits():
    kept = {(11, 11): False, (12, 11): True, (101, 11): False, (100, 11): True, (11, 101): False}
    boxes = np.array([(0, 0, *size) for size in kept])
    assert is_large_enough(boxes, 600, 800).tolist() == list(kept.values())


@seeded
@given(st.tuples(*[st.integers(0, 400)] * 4), st.tuples(*[st.integers(1, 200)] * 2), st.integers(0))
def test_a_crop_box_holds_its_object_and_stays_in_the_image(margins, sides, seed):
    (x, y, right, below), (w, h) = margins, sides
    width, height = x + w + right, y + h + below
    cx, cy, cw, ch = draw_crop_box((x, y, w, h), height, width, np.random.default_rng(seed))
    assert 0 <= cx <= x and x + w <= cx + cw <= width
    assert 0 <= cy <= y and y + h <= cy + ch <= height
    assert (cw - 0.5) * (ch - 0.5) <= 2.7 * w * h  # each side is rounded to whole pixels
    if cw < width and ch < height:
        assert (cw + 0.5) * (ch + 0.5) >= 2.7 * w * h


def test_crop_boxes_favour_no_axis_and_no_side():
    rng = np.random.default_rng(0)
    boxes = [draw_crop_box((900, 900, 100, 100), 2000, 2000, rng) for _ in range(2000)]
    x, _, width, height = np.array(boxes).T
    assert np.mean(width > height) == pytest.approx(0.5, abs=0.04)
    share = ((900 - x) / np.maximum(width - 100, 1))[width > 130]
    assert np.quantile(share, [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.04)


def test_a_part_goes_to_the_region_of_its_owners_class_that_it_overlaps_most():
    boxes = [(1, (0, 0, 10, 10)), (1, (10, 0, 10, 10)), (2, (0, 0, 20, 10))]
    regions = [Segment(class_id, box, 100) for class_id, box in boxes]
    parts = [Part(7, 1, (8, 0, 6, 5)), Part(8, 1, (50, 50, 2, 2))]
    assert assign_parts(regions, parts) == [[], [7], []]
