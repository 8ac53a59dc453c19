"""Generated pictures of nothing, which show how alike a trunk finds unrelated things.

That is near 0 for DINOv2 and far above it for a CNN. Several classes reveal it, but one cannot.
"""

import numpy as np
from PIL import Image, ImageDraw

from adefs_d2.common.seeds import generator
from adefs_d2.sources import LabelledImage, detection

COUNT, SIDE, BOX = 8, 224, (35, 35, 150, 150)


def unrelated_images() -> list[LabelledImage]:
    """The same few heaps of shapes every time, each with a box in its middle."""
    return [
        LabelledImage("", SIDE, SIDE, segments=[detection("", BOX)], source=_heap_of_shapes(number))
        for number in range(COUNT)
    ]


def _heap_of_shapes(number: int) -> Image.Image:
    rng = generator(number, "unrelated")
    palette = 0.7 * rng.uniform(0, 255, (4, 1)) + 0.3 * rng.uniform(0, 255, (4, 3))
    image = Image.new("RGB", (SIDE, SIDE), tuple(palette[0].astype(int)))
    draw = ImageDraw.Draw(image)
    for _ in range(4 * 3 ** (number % 4)):
        centre, radii = rng.uniform(0, SIDE, 2), np.exp(rng.uniform(1.5, 4.2, 2))
        colour = tuple((rng.choice(palette) * rng.uniform(0.6, 1)).astype(int))
        if rng.random() < 0.5:
            draw.ellipse([*(centre - radii), *(centre + radii)], colour)
        else:
            draw.polygon((centre + radii * rng.uniform(-2, 2, (4, 2))).ravel().tolist(), colour)
    grain = Image.fromarray(rng.integers(0, 256, (8 * (number + 1),) * 2, dtype=np.uint8))
    return Image.blend(image, grain.resize(image.size).convert("RGB"), 0.2)
