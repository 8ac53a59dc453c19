"""The one way that images are read: upright by their EXIF tag, 8-bit RGB, alpha on white."""

import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile

from adefs_d2.common.errors import UserError

MAX_PIXELS = 120_000_000  # ADE20K's largest image has 27 million
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif"}
)
# Listed with the images, so that they are reported rather than passed over.
UNREADABLE_SUFFIXES = frozenset({".heic", ".heif", ".avif", ".jxl", ".jp2", ".dcm"})
PICTURE_SUFFIX = ".labelled.jpg"  # of the pictures on which results are drawn
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF")  # not EPS, which would run Ghostscript

# What each EXIF orientation does to the stored pixels, in this order: whether it swaps rows and
# columns, mirrors left and right, and mirrors top and bottom.
TURNS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Window = tuple[int, int, int, int]  # left, top, right, bottom

_LARGE_PIXELS = 30_000_000
_opening = threading.Lock()  # threads share the filter of warnings
_decoding_large = threading.Lock()  # one at a time: each takes four bytes a pixel
# The C library keeps freed blocks of up to 32 MB for the thread that had them, so with Pillow's
# usual 16 MB each decoding thread would go on holding a whole photo.
Image.core.set_block_size(64 << 20)


def is_image_name(path: Path) -> bool:
    """Whether this names a photo, even one that must be converted first, and not our drawing."""
    if path.name.endswith(PICTURE_SUFFIX):
        return False
    suffix = path.suffix.lower()
    return suffix in IMAGE_SUFFIXES or suffix in UNREADABLE_SUFFIXES


@contextmanager
def _naming_faults(name: object) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise UserError(
            f"{name} has more than the limit of {MAX_PIXELS:,} pixels. Scale it down."
        ) from None
    except FileNotFoundError:
        raise UserError(f"{name} is missing.") from None
    except Image.UnidentifiedImageError:
        raise UserError(
            f"{name} is not a readable {', '.join(_FORMATS)} image "
            "(colour can have a depth of 8 to 16 bits, and grey can be float too)."
        ) from None
    except (OSError, SyntaxError, ValueError) as error:
        raise UserError(f"{name} is damaged: {error}.") from error


@contextmanager
def open_image(source: Path | bytes, name: object = None) -> Iterator[ImageFile.ImageFile]:
    """Open lazily. A decoding fault inside the block becomes an error that names the file."""
    name = name or (source if isinstance(source, Path) else "An embedded image")
    # Given a path, Pillow maps a plain TIFF into memory, and scrambles it if its tag turns it.
    with (
        _naming_faults(name),
        BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as stream,
    ):
        with (
            _opening,
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
        ):
            image = Image.open(stream, formats=_FORMATS)
        with image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, a key of `TURNS`."""
    tag = image.getexif().get(ExifTags.Base.Orientation)
    return tag if tag in TURNS else 1


def upright_size(image: Image.Image) -> tuple[int, int]:
    """(height, width) after the EXIF rotation."""
    width, height = image.size
    if image.format == "TIFF":  # newer Pillows turn this format's `size` themselves
        tags = image.getexif()
        width, height = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
    return (width, height) if TURNS[orientation(image)][0] else (height, width)


def verified_size(source: Path | bytes, name: object = None) -> tuple[int, int]:
    """Upright (height, width), after the cheapest decoding that still finds truncation."""
    return verified_size_and_orientation(source, name)[0]


def verified_size_and_orientation(
    source: Path | bytes, name: object = None
) -> tuple[tuple[int, int], int]:
    """As `verified_size`, with the EXIF orientation."""
    with open_image(source, name) as image, _memory_for(image):
        facts = upright_size(image), orientation(image)
        image.draft("L", (1, 1))
        image.load()
        if _is_deep(image):
            _white_level(np.asarray(image))
        return facts


def upright_rgb(image: Image.Image, name: object = "The image") -> Image.Image:
    """A Pillow image of the caller's as files are read, leaving it as it is."""
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise UserError(f"An image must have from 1 to {MAX_PIXELS:,} pixels, not {image.size}.")
    with _naming_faults(name):
        image.load()
        return _turned(to_rgb(image), orientation(image))


def to_rgb(image: Image.Image, window: Window | None = None) -> Image.Image:
    """The image, or a window of it, in 8-bit RGB."""
    white = _white_level(np.asarray(image)) if _is_deep(image) else None
    image = image.crop(window) if window else image
    if white:  # Pillow's own conversion clips at 255
        image = _eight_bits(np.asarray(image), white)
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def read_image(source: Path | bytes, scale: float = 1.0) -> tuple[Image.Image, tuple[int, int]]:
    """The image and its full upright (height, width).

    `scale` is the least resolution that the caller needs: a JPEG may come back at 1/2, 1/4 or
    1/8 of its size, which decodes much faster.
    """
    with open_image(source) as image:
        return _decode(image, source, scale, None)


def read_window(source: Path | bytes, window: Window, scale: float = 1.0) -> Image.Image:
    """A part of the upright image, which is turned and converted only after it has been cut out.

    The window must lie inside the image. With a `scale`, as for `read_image`, it comes back
    smaller, and its edges move outwards to the next reduced pixel.
    """
    with open_image(source) as image, _memory_for(image):
        part, _ = _decode(image, source, scale, window)
        image.close()  # frees the pixels before another thread decodes
        return part


def _decode(
    image: ImageFile.ImageFile, source: Path | bytes, scale: float, window: Window | None
) -> tuple[Image.Image, tuple[int, int]]:
    has_deep_colour = image.mode in ("RGB", "RGBA") and ";16" in str(image.tile[:1])
    size = upright_size(image)
    if scale <= 0.5:
        width, height = (max(1, math.ceil(side * scale)) for side in image.size)
        image.draft(None, (width, height))
    image.load()
    turn = orientation(image)  # loading a TIFF turns it, and drops the tag
    is_too_dark = has_deep_colour and image.format in ("PNG", "TIFF") and _looks_black(image)
    pixels = _read_deep_colour(source) if is_too_dark else image
    stored_window = window and _stored_window(window, size, pixels.size, turn)
    return _turned(to_rgb(pixels, stored_window), turn), size


def _stored_window(
    window: Window, upright: tuple[int, int], decoded: tuple[int, int], turn: int
) -> Window:
    (left, top, right, bottom), (height, width) = window, upright
    swaps, mirrors_x, mirrors_y = TURNS[turn]
    if mirrors_x:
        left, right = width - right, width - left
    if mirrors_y:
        top, bottom = height - bottom, height - top
    if swaps:
        left, top, right, bottom, width = top, left, bottom, right, height
    step = round(width / decoded[0])
    return left // step, top // step, math.ceil(right / step), math.ceil(bottom / step)


def _turned(image: Image.Image, turn: int) -> Image.Image:
    if turn == 1:
        return image
    image = image.transpose(_TRANSPOSITIONS[turn])
    image.info.clear()  # the tag must not turn it again
    return image


def _memory_for(image: Image.Image) -> AbstractContextManager:
    return _decoding_large if image.width * image.height > _LARGE_PIXELS else nullcontext()


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _white_level(pixels: np.ndarray) -> int:
    """Cameras put 10, 12 or 14 bits in a 16-bit file, and only the brightest pixel tells."""
    least, most = np.nanmin(pixels), np.nanmax(pixels)
    levels = [255, 1023, 4095, 16383, 65535]
    if pixels.dtype.kind == "f" and most <= 2:  # fractions overshoot after filtering
        levels = [1]
    white = next((level for level in levels if most <= level), levels[-1])
    if not -0.1 * white <= least <= most <= 2 * white:
        raise ValueError(
            f"its depth of 32 bits holds values from {least:g} to {most:g}, which are neither "
            "fractions nor up to 16 bits. Save it with 8 or 16 bits"
        )
    return white


def _eight_bits(pixels: np.ndarray, white: int) -> Image.Image:
    scaled = np.nan_to_num(pixels * np.float32(255 / white), copy=False)
    return Image.fromarray(scaled.clip(0, 255, out=scaled).round(out=scaled).astype(np.uint8))


def _looks_black(image: Image.Image) -> bool:
    """Whether the high bytes, which are all that Pillow keeps of 16-bit colour, are too few."""
    return max(np.array(image.getextrema())[:3, 1]) < 64


def _read_deep_colour(source: Path | bytes) -> Image.Image:
    import cv2  # slow to import, and seldom needed

    content = np.frombuffer(source if isinstance(source, bytes) else source.read_bytes(), np.uint8)
    pixels = cv2.imdecode(content, cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("its depth of 16 bits a colour cannot be read. Save it with 8 bits")
    colours = pixels[..., 2::-1]
    return _eight_bits(colours, _white_level(colours))


def read_benchmark_image(path: Path, size: tuple[int, int], scale: float) -> Image.Image:
    """As `read_image`, for a file that must still have the (height, width) of its labels."""
    image, found = read_image(path, scale)
    if found != size:
        raise UserError(
            f"{path} is {found[1]}x{found[0]}, but was {size[1]}x{size[0]} when the benchmark "
            "was built. Restore it, or build again."
        )
    return image
