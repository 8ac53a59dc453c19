"""The one way that images are read: upright by their EXIF tag, 8-bit RGB, alpha on white."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from adefs_d2.common.errors import UserError

MAX_PIXELS = 120_000_000  # ADE20K's largest image has 27 million
IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif"})
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF")  # not EPS, which would run Ghostscript


@contextmanager
def open_image(source: Path | bytes, name: object = None) -> Iterator[Image.Image]:
    """Open lazily. A decoding fault inside the block becomes an error that names the file."""
    name = name or source
    too_large = f"{name} has more than the limit of {MAX_PIXELS:,} pixels. Scale it down."
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(
                BytesIO(source) if isinstance(source, bytes) else source, formats=_FORMATS
            )
        with image:
            if image.width * image.height > MAX_PIXELS:
                raise UserError(too_large)
            yield image
    except Image.DecompressionBombError:
        raise UserError(too_large) from None
    except FileNotFoundError:
        raise UserError(f"{name} is missing.") from None
    except Image.UnidentifiedImageError:
        raise UserError(f"{name} is not a readable {', '.join(_FORMATS)} image.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise UserError(f"{name} is damaged: {error}.") from error


def upright_size(image: Image.Image) -> tuple[int, int]:
    """(height, width) after the EXIF rotation."""
    tags, (width, height) = image.getexif(), image.size
    if image.format == "TIFF":  # newer Pillows turn this format's `size` themselves
        width, height = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
    turned = tags.get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return (width, height) if turned else (height, width)


def verified_size(source: Path | bytes, name: object = None) -> tuple[int, int]:
    """Upright (height, width), after the cheapest decoding that still finds truncation."""
    with open_image(source, name) as image:
        size = upright_size(image)
        image.draft("L", (1, 1))
        image.load()
        return size


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit values at 255
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def read_image(path: Path, scale: float = 1.0) -> tuple[Image.Image, tuple[int, int]]:
    """The image and its full upright (height, width).

    `scale` is the least resolution that the caller needs: a JPEG may come back at 1/2, 1/4 or
    1/8 of its size, which decodes much faster.
    """
    with open_image(path) as image:
        size = upright_size(image)
        if scale <= 0.5:
            width, height = (max(1, int(np.ceil(side * scale))) for side in image.size)
            image.draft(None, (width, height))
        ImageOps.exif_transpose(image, in_place=True)
        return to_rgb(image), size


def read_benchmark_image(path: Path, size: tuple[int, int], scale: float) -> Image.Image:
    """As `read_image`, for a file that must still have the (height, width) of its labels."""
    image, found = read_image(path, scale)
    if found != size:
        raise UserError(
            f"{path} is {found[1]}x{found[0]}, but was {size[1]}x{size[0]} when the benchmark "
            "was built. Restore it, or build again."
        )
    return image
