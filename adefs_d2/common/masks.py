"""Masks as run lengths. Work grows with a mask's outline, not with the image's area.

Positions count pixels down each column, as COCO does. A mask's `edges` are the sorted positions
at which it turns on and off.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pycocotools import mask as coco_mask


def encode_runs(starts: np.ndarray, ends: np.ndarray, height: int, width: int) -> str:
    """COCO's compressed string for the sorted half-open runs."""
    edges = np.stack([starts, ends], axis=1).ravel()
    joints = np.repeat(starts[1:] != ends[:-1], 2)
    edges = edges[np.concatenate([[True], joints, [edges[-1] < height * width]])]
    counts = np.diff(edges, prepend=0, append=height * width)
    encoded = coco_mask.frPyObjects({"counts": counts, "size": [height, width]}, height, width)
    return encoded["counts"].decode()


def decode_counts(text: str) -> np.ndarray:
    """The run lengths in COCO's compressed string, which pycocotools gives only as pixels."""
    codes = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - 48
    last = np.flatnonzero(codes & 0x20 == 0)
    if not len(last):
        return last
    first = np.concatenate([[0], last[:-1] + 1])
    digits = last - first + 1
    place = np.arange(last[-1] + 1) - np.repeat(first, digits)
    counts = np.add.reduceat((codes[: last[-1] + 1] & 0x1F) << 5 * place, first)
    counts -= (codes[last] >> 4 & 1) << 5 * digits
    # From the fourth on, each value is a difference from the one two places before it.
    counts[1::2] = np.cumsum(counts[1::2])
    counts[2::2] = np.cumsum(counts[2::2])
    return counts


def decode_edges(text: str) -> np.ndarray:
    """The positions at which a compressed mask turns on and off."""
    return np.cumsum(decode_counts(text))


def union(texts: Sequence[str], height: int, width: int) -> str:
    """The compressed mask of the pixels in any of these."""
    masks = [{"counts": text, "size": [height, width]} for text in texts]
    return coco_mask.merge(masks)["counts"].decode()


def box_mask(box: Sequence[int], height: int, width: int) -> str:
    """The compressed mask of a box: x, y, width, height."""
    x, y, box_width, box_height = box
    starts = np.arange(x, x + box_width) * height + y
    return encode_runs(starts, starts + box_height, height, width)


def sample_mask(
    edges: np.ndarray, height: int, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """The mask on a small grid of pixels, shape (len(rows), len(columns))."""
    return np.searchsorted(edges, columns * height + rows[:, None], side="right") % 2 == 1


class RunLengthMap(NamedTuple):
    """A label map as runs down its columns. None crosses from one column to the next."""

    shape: tuple[int, int]
    starts: np.ndarray
    labels: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts, append=self.shape[0] * self.shape[1])

    def pixels(self) -> np.ndarray:
        return np.repeat(self.labels, self.lengths).reshape(self.shape[::-1]).T


def paint_masks(
    layers: Sequence[tuple[str, int]], height: int, rows: np.ndarray, columns: np.ndarray
) -> RunLengthMap:
    """A label map at the given pixels: 0, then each (mask, label) over the earlier ones.

    `rows` must not decrease.
    """
    distinct, column_order = np.unique(columns, return_inverse=True)
    all_edges = [decode_edges(text) for text, _ in layers]
    column, row = np.divmod(np.concatenate([np.empty(0, np.int64), *all_edges]), height)
    # Move each edge to the first sampled pixel at or after it.
    index = np.searchsorted(distinct, column)
    sampled = distinct[np.minimum(index, len(distinct) - 1)] == column
    moved = index * len(rows) + sampled * np.searchsorted(rows, np.arange(height))[row]
    tops = np.arange(len(distinct) + 1) * len(rows)
    cuts, places = np.unique(np.concatenate([moved, tops]), return_inverse=True)
    *own_places, first_runs = np.split(places, np.cumsum([len(e) for e in all_edges], dtype=int))
    labels = np.zeros(len(cuts), np.uint16)
    for (_, label), own in zip(layers, own_places, strict=True):
        begins, ends = own[: len(own) // 2 * 2].reshape(-1, 2).T
        labels[_ranges(begins, ends - begins)] = label
    counts = np.diff(first_runs)[column_order]
    runs = _ranges(first_runs[column_order], counts)
    shifts = (np.arange(len(columns)) - column_order) * len(rows)
    return RunLengthMap(
        (len(rows), len(columns)), cuts[runs] + np.repeat(shifts, counts), labels[runs]
    )


def _ranges(begins: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges of these lengths, joined."""
    return np.repeat(begins - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
