"""A photo that is searched tile by tile, in no more memory than its tiles need."""

import math
from collections.abc import Callable
from typing import Self

from PIL import Image
from torch import Tensor

from adefs_d2.common.images import Window
from adefs_d2.common.windows import LARGE_PIXELS
from adefs_d2.data.views import to_tensor

Pixels = Image.Image | Tensor
SMALL_SIDE = 2048  # pixels; such a photo is never worth reducing
OVERSAMPLING = 4  # of a huge window, over the side at which it is about to be seen


class Photo:
    """`read` gives the upright RGB pixels of `size`, perhaps reduced, but not below a scale."""

    _pixels: Pixels

    def __init__(self, size: tuple[int, int], read: Callable[[float], Pixels]) -> None:
        self.size, self._read = size, read
        self._decode(min(1, (LARGE_PIXELS / math.prod(size)) ** 0.5))

    @classmethod
    def of(cls, pixels: Tensor) -> Self:
        """From (3, H, W) RGB in 0 to 255."""
        return cls((pixels.shape[1], pixels.shape[2]), lambda _: pixels)

    @property
    def whole(self) -> Window:
        return 0, 0, self.size[1], self.size[0]

    def part(self, window: Window, side: float) -> Tensor:
        """The window's (3, h, w) pixels: `side` squared or more, if the photo has that many."""
        x0, y0, x1, y1 = window
        needed = min(1, side / ((x1 - x0) * (y1 - y0)) ** 0.5)
        if needed > self._scale:
            del self._pixels  # before their successor takes memory too
            self._decode(needed)
        if isinstance(image := self._pixels, Tensor):
            return image[:, y0:y1, x0:x1]
        ratios = (image.width / self.size[1], image.height / self.size[0]) * 2
        left, top, right, bottom = (round(n * r) for n, r in zip(window, ratios, strict=True))
        is_huge = (right - left) * (bottom - top) > LARGE_PIXELS
        factor = max(1, int(self._scale / needed / OVERSAMPLING)) if is_huge else 1
        return to_tensor(image.reduce(factor, (left, top, right, bottom)))

    def read(self, scale: float) -> Pixels:
        """For regions' own windows, which as floats would take gigabytes at a finer scale."""
        factor = int(self._scale / scale)
        if isinstance(self._pixels, Tensor) or factor < 2 or max(self._pixels.size) <= SMALL_SIDE:
            return self._pixels
        return self._pixels.reduce(factor)

    def _decode(self, scale: float) -> None:
        pixels = self._read(scale)
        if isinstance(pixels, Tensor):
            self._pixels, self._scale = pixels, 1.0
            return
        factor = int(pixels.width / self.size[1] / scale)  # only a JPEG decodes at a smaller size
        self._pixels = image = pixels.reduce(factor) if factor > 1 else pixels
        self._scale = image.width / self.size[1]
