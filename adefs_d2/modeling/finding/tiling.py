"""How far to zoom into a photo for objects of a given size, and the tiles at that zoom."""

import math

from adefs_d2.common.images import Window

VIEW_SIDE = (640 * 480) ** 0.5  # a photo or tile is resampled to the square of this, in pixels
LEAST_OBJECT_SIDE = 20  # pixels of a view; smaller objects get tiles
MAX_ZOOM, MAX_ENLARGEMENT = 16, 2
OVERLAP = 0.15  # of a tile's side: more than an object that needs the tile


def zoom_for(object_side: float, height: int, width: int) -> int:
    """1 for the whole photo, else a power of 2. A side is the square root of an area."""
    photo_side = (height * width) ** 0.5
    needed = LEAST_OBJECT_SIDE * photo_side / (VIEW_SIDE * object_side)
    useful = min(MAX_ZOOM, MAX_ENLARGEMENT * photo_side / VIEW_SIDE)
    return 2 ** max(0, min(math.ceil(math.log2(needed)), math.floor(math.log2(useful))))


def tiles(height: int, width: int, zoom: int) -> list[Window]:
    """About `zoom` squared windows that overlap and cover the photo."""
    if zoom == 1:
        return [(0, 0, width, height)]
    side = (height * width) ** 0.5 / zoom
    rows, columns = (_spans(length, max(1, round(length / side))) for length in (height, width))
    return [(x0, y0, x1, y1) for y0, y1 in rows for x0, x1 in columns]


def _spans(length: int, count: int) -> list[tuple[int, int]]:
    side = length / (count - (count - 1) * OVERLAP)
    starts = (number * side * (1 - OVERLAP) for number in range(count))
    return [(round(start), round(start + side)) for start in starts]
