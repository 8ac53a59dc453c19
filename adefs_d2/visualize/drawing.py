"""Boxes, captions and heat maps, drawn with Pillow, in which no character has a special meaning."""

import colorsys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import atomic_write

Colour = tuple[int, int, int]
Corners = tuple[float, float, float, float]
WHITE, INK = (255, 255, 255), (28, 32, 38)
PICTURE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
MAX_CHARACTERS = 200  # more than any line has room for


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    path = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    return ImageFont.truetype(path, size, layout_engine=ImageFont.Layout.BASIC)


def shortened(text: str, size: int, width: float) -> str:
    """One line, at most `width` pixels long."""
    text = " ".join(text.split())[:MAX_CHARACTERS]
    while len(text) > 1 and font(size).getlength(text) > width:
        text = text[:-2] + "…"
    return text


def class_colour(class_id: int, *, pale: bool = False) -> Colour:
    """The same in every picture. Steps of the golden angle keep near ids far apart."""
    lightness = (0.8 if pale else 0.42) + 0.04 * (class_id % 3)
    channels = colorsys.hls_to_rgb(class_id * 0.618034 % 1, lightness, 0.35 if pale else 0.7)
    red, green, blue = (round(255 * channel) for channel in channels)
    return red, green, blue


def borders(labels: np.ndarray) -> np.ndarray:
    """The pixels of a label map that have a neighbour with another label."""
    marked = np.zeros(labels.shape, bool)
    across, down = labels[:, 1:] != labels[:, :-1], labels[1:] != labels[:-1]
    marked[:, 1:] |= across
    marked[:, :-1] |= across
    marked[1:] |= down
    marked[:-1] |= down
    return marked


@cache
def _tag(text: str, colour: Colour, width: int) -> Image.Image:
    size = 11
    text = shortened(text, size, width - 6)
    tag = Image.new("RGB", (round(font(size).getlength(text)) + 6, size + 4), colour)
    is_light = np.dot(colour, (0.3, 0.59, 0.11)) > 150
    ImageDraw.Draw(tag).text((3, 0), text, INK if is_light else WHITE, font(size))
    return tag


class Panel:
    """A picture with boxes and tags. A tag that would cover an earlier one is left out."""

    def __init__(self, image: Image.Image) -> None:
        self.image, self._draw = image, ImageDraw.Draw(image)
        self._taken = np.zeros((image.height, image.width), bool)

    def box(self, corners: Corners, colour: Colour, width: int = 2) -> None:
        x0, y0, x1, y1 = map(round, corners)
        self._draw.rectangle((x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)), None, colour, width)

    def tag(self, text: str, colour: Colour, places: Sequence[tuple[float, float]]) -> None:
        """Centred on the first free one of the (x, y) `places`."""
        tag = _tag(text, colour, min(self.image.width, 240))
        for x, y in places:
            left = max(0, min(round(x - tag.width / 2), self.image.width - tag.width))
            top = max(0, min(round(y - tag.height / 2), self.image.height - tag.height))
            area = self._taken[top : top + tag.height, left : left + tag.width]
            if not area.any():
                area[:] = True
                self.image.paste(tag, (left, top))
                return


def side_by_side(images: Sequence[Image.Image], gap: int = 4) -> Image.Image:
    width = sum(image.width + gap for image in images) - gap
    strip, left = Image.new("RGB", (width, max(image.height for image in images)), WHITE), 0
    for image in images:
        strip.paste(image, (left, 0))
        left += image.width + gap
    return strip


def with_heat(image: Image.Image, heat: np.ndarray, corners: Corners) -> Image.Image:
    """The image in grey, under a small map of values from 0 to 1 that spans `corners`."""
    x0, y0, x1, y1 = map(round, corners)
    size = max(1, x1 - x0), max(1, y1 - y0)
    smooth = Image.fromarray(heat.astype(np.float32)).resize(size, Image.Resampling.BICUBIC)
    colours = matplotlib.colormaps["inferno"](np.asarray(smooth).clip(0, 1), alpha=0.6, bytes=True)
    overlay, result = Image.fromarray(colours), image.convert("L").convert("RGB")
    result.paste(overlay, (x0, y0), overlay)
    return result


def picture_format(path: Path) -> str:
    if path.suffix.lower() not in PICTURE_FORMATS:
        raise UserError(f"{path} must end in one of {', '.join(PICTURE_FORMATS)}.")
    return PICTURE_FORMATS[path.suffix.lower()]


def save_picture(path: Path, image: Image.Image) -> None:
    with atomic_write(path) as stream:
        image.save(stream, picture_format(path), quality=88, subsampling=0)  # keeps thin lines
