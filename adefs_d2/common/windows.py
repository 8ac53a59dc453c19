"""Which pixels of a photo a window needs. Both the mapper and compiled recognisers read these."""

import math
from collections.abc import Sequence

import numpy as np

from adefs_d2.common.images import Window

LARGE_PIXELS = 16_000_000  # as floats, these take 200 MB


def decoding_scale_for(scale: float) -> float:
    """What to ask of `read_image`, for a view that needs this share of the resolution.

    A JPEG decodes at 1, 1/2, 1/4 or 1/8, so the views of an image share four decodings.
    """
    halvings = min(3, max(0, math.floor(-math.log2(scale))))
    return 0.75 * 0.5**halvings if halvings else 1.0  # exactly a half would fail on odd sides


def patch_under(
    window: Sequence[float], size: tuple[int, int], sides: Sequence[int]
) -> tuple[Window, np.ndarray]:
    """The pixels that a window reads, and the window among them.

    Args:
        size: the height and width of the image that the window refers to.
        sides: the width and height of the copy that is read.
    """
    scaled = np.array(window) * np.tile(np.divide(sides, size[::-1]), 2)
    left, top = np.maximum(np.floor(scaled[:2]) - 1, 0).astype(int).tolist()
    right, bottom = np.minimum(np.ceil(scaled[2:]) + 1, sides).astype(int).tolist()
    return (left, top, right, bottom), scaled - [left, top, left, top]
