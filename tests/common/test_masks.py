import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools import mask as coco_mask

from adefs_d2.common import masks

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)


@st.composite
def mask_stacks(draw):
    """Three masks of one size, from empty to full, with runs from one pixel to thousands."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    shape = 3, draw(st.integers(1, 6)), draw(st.integers(1, 6))
    cells = rng.random(shape) < draw(st.sampled_from([0, 0.1, 0.5, 0.9, 1]))
    return np.kron(cells, np.ones((draw(st.sampled_from([1, 2, 70])),) * 2, bool))


def encoded(mask):
    return coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()


def grid(data, size):
    return np.array(data.draw(st.lists(st.integers(0, size - 1), min_size=1, max_size=9)))


@seeded
@given(mask_stacks())
def test_column_runs_encode_as_pycocotools_does(stack):
    mask = stack[0]
    mask[-1, 0] = True
    column, row = np.nonzero(np.diff(mask.T, axis=1, prepend=False, append=False))
    edges = column * len(mask) + row
    assert masks.encode_runs(edges[::2], edges[1::2], *mask.shape) == encoded(mask)


@seeded
@given(mask_stacks())
def test_counts_and_union_agree_with_the_pixels(stack):
    counts = masks.decode_counts(encoded(stack[0]))
    assert np.array_equal(np.repeat(np.arange(len(counts)) % 2, counts), stack[0].T.ravel())
    assert masks.union(list(map(encoded, stack)), *stack.shape[1:]) == encoded(stack.any(axis=0))


@seeded
@given(st.integers(1, 9), st.integers(1, 9), st.data())
def test_box_mask(height, width, data):
    rows, columns = grid(data, height), grid(data, width)
    x, y, right, bottom = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    expected = np.zeros((height, width), bool)
    expected[y:bottom, x:right] = True
    assert masks.box_mask((x, y, right - x, bottom - y), height, width) == encoded(expected)


@seeded
@given(mask_stacks(), st.data())
def test_sampling_and_painting_equal_indexing(stack, data):
    height, width = stack.shape[1:]
    rows, columns = np.sort(grid(data, height)), grid(data, width)
    sampled = masks.sample_mask(masks.decode_edges(encoded(stack[0])), height, rows, columns)
    assert np.array_equal(sampled, stack[0][np.ix_(rows, columns)])
    labels, expected = (700, 0, 3), np.zeros((height, width))
    for mask, label in zip(stack, labels, strict=True):
        expected[mask] = label
    layers = list(zip(map(encoded, stack), labels, strict=True))
    painted = masks.paint_masks(layers, height, rows, columns).pixels()
    assert np.array_equal(painted, expected[np.ix_(rows, columns)])
