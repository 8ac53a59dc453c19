"""Boxes, masks, captions, label maps and heat maps: all that is drawn on a picture. No torch.

Most callers need only `draw_objects` or `draw_label_map`, and `save_picture`:

    picture = draw_objects(pixels, [DrawnObject("cat", class_id=0, score=0.9, box=(5, 5, 60, 40))])
    save_picture(Path("cat.jpg"), with_title(picture, "garden.jpg"))

Text goes through Pillow, in which no character has a special meaning.
"""

import colorsys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import atomic_write

Colour = tuple[int, int, int]
Corners = tuple[float, float, float, float]  # x0, y0, x1, y1
WHITE, INK, GREY = (255, 255, 255), (28, 32, 38), (100, 108, 120)
NO_CLASS = (215, 215, 215)
PICTURE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
MIN_SIDE, MAX_SIDE = 480, 1600  # of a drawn photo's longer side
MAX_CHARACTERS = 200  # more than any line has room for
MAX_LEGEND = 24  # entries
CROWDED = 20  # objects; with more, lines are thinner and captions shorter
CROWDED_CAPTION_SHARE = 0.08  # of a crowded picture's area
TINT = 0.3  # a mask's opacity
MARGIN = 8  # pixels between the entries of a legend


@dataclass(frozen=True)
class DrawnObject:
    """What to draw for one object. Boxes are (x0, y0, x1, y1) in the photo's pixels."""

    name: str
    class_id: int | None = None  # chooses the colour; None is grey, as for an unknown object
    score: float | None = None  # from 0 to 1
    box: Corners | None = None  # None: the caption is about the whole photo
    mask: np.ndarray | None = None  # boolean, over the whole photo, at any resolution
    given_box: Corners | None = None  # the box that the model was asked about: thin and white
    details: Sequence[str] = ()  # further lines of the caption, where there is room
    number: int | None = None  # leads the caption, to refer to the object elsewhere

    @property
    def colour(self) -> Colour:
        return NO_CLASS if self.class_id is None else class_colour(self.class_id)

    @property
    def headline(self) -> str:
        """Such as `3. cat 87%`. The score never rounds up to certainty."""
        number = "" if self.number is None else f"{self.number}. "
        score = "" if self.score is None else f" {min(self.score, 0.99):.0%}"
        return number + self.name + score


def draw_objects(
    pixels: np.ndarray | Image.Image,
    objects: Sequence[DrawnObject],
    *,
    size: tuple[int, int] | None = None,
    side: int | None = None,
) -> Image.Image:
    """A new picture of a photo with its objects' masks, boxes and captions.

    Captions stay inside the picture and never overlap. Earlier objects get the room first; a
    caption that does not fit loses its details, and is then left out. If any is left out, a
    legend below the picture names the colours.

    Args:
        pixels: (height, width, 3) in RGB, 8 bits.
        size: the (height, width) that the boxes refer to, if `pixels` were decoded smaller.
        side: of the picture's longer side. Default: the photo's, within MIN_SIDE and MAX_SIDE.
    """
    photo, scale = scaled_photo(pixels, size, side)
    panel, is_crowded = Panel(photo), len(objects) > CROWDED
    masked = [(item.mask, item.colour) for item in objects if item.mask is not None]
    if masked:
        labels = _stacked([mask for mask, _ in masked], photo.size)
        panel.masks(labels, [colour for _, colour in masked])

    def placed(box: Corners) -> Corners:
        return box[0] * scale, box[1] * scale, box[2] * scale, box[3] * scale

    for item in objects:
        if item.given_box is not None:
            panel.box(placed(item.given_box), WHITE, 1)
    for item in objects:
        if item.box is not None:
            panel.box(placed(item.box), item.colour, max(photo.size) // 800 + 2 - is_crowded)
    text_size, is_complete = max(11, max(photo.size) // (80 if is_crowded else 48)), True
    for item in objects:
        if is_crowded and panel.captioned_share > CROWDED_CAPTION_SHARE:
            is_complete = False
            break
        box = (0, 0, *photo.size) if item.box is None else placed(item.box)
        lines = [item.headline, *(() if is_crowded else item.details)]
        is_complete &= panel.caption(lines, item.colour, box, text_size)
    if is_complete:
        return photo
    counts = Counter((item.name, item.colour) for item in objects).most_common()
    return with_legend(photo, [(f"{name} ({count})", colour) for (name, colour), count in counts])


def draw_label_map(
    pixels: np.ndarray | Image.Image,
    labels: np.ndarray,
    names: Sequence[str],
    *,
    side: int | None = None,
    background: int | None = None,
) -> Image.Image:
    """A new picture of a segmentation over its photo, with a legend of the largest classes first.

    Args:
        labels: integers over the whole photo, at any resolution. Each is a position in `names`
            and chooses its colour; `background` and any other value are not painted.
    """
    photo, _ = scaled_photo(pixels, None, side)
    labels = cv2.resize(labels.astype(np.int32), photo.size, interpolation=cv2.INTER_NEAREST_EXACT)
    is_painted = (labels >= 0) & (labels < len(names)) & (labels != background)
    numbers = np.where(is_painted, labels + 1, 0)
    colours = [class_colour(position) for position in range(len(names))]
    panel = Panel(photo.convert("L").convert("RGB"))
    panel.masks(numbers, colours, opacity=0.75)
    areas = np.bincount(numbers.ravel(), minlength=len(names) + 1)[1:]
    largest = np.argsort(-areas, kind="stable")[: np.count_nonzero(areas)]
    return with_legend(panel.image, [(names[index], colours[index]) for index in largest])


def scaled_photo(
    pixels: np.ndarray | Image.Image, size: tuple[int, int] | None, side: int | None
) -> tuple[Image.Image, float]:
    """A copy to draw on, and its scale relative to `size`. Arguments as for `draw_objects`."""
    photo = Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels
    size = size or (photo.height, photo.width)
    scale = (side or picture_side(size)) / max(size)
    height, width = (max(1, round(length * scale)) for length in size)
    return photo.resize((width, height), Image.Resampling.BILINEAR), scale


def picture_side(size: tuple[int, int]) -> int:
    """The longer side at which a photo of this size is drawn."""
    return min(max(*size, MIN_SIDE), MAX_SIDE)


def decoding_scale(size: tuple[int, int]) -> float:
    """The share of a photo's resolution that drawing it needs."""
    return min(1, picture_side(size) / max(size))


def _stacked(masks: Sequence[np.ndarray], size: tuple[int, int]) -> np.ndarray:
    """At each pixel of a (width, height) picture, the number from 1 of the smallest mask there."""
    labels = np.zeros(size[::-1], np.int32)
    for index in np.argsort([-np.count_nonzero(mask) / mask.size for mask in masks], kind="stable"):
        smooth = cv2.resize(masks[index].astype(np.uint8) * np.uint8(255), size)
        labels[smooth > 127] = index + 1
    return labels


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's DejaVu Sans, as Pillow's own font lacks accents."""
    path = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    return ImageFont.truetype(path, size, layout_engine=ImageFont.Layout.BASIC)


def line_height(size: int) -> int:
    """In pixels, for a font of this size."""
    return sum(font(size).getmetrics()) + 1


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


class Panel:
    """Draws on an image in place, and remembers where its captions are so that none overlap."""

    def __init__(self, image: Image.Image) -> None:
        self.image, self._draw = image, ImageDraw.Draw(image)
        self._taken = np.zeros((image.height, image.width), bool)
        self.captioned_share = 0.0

    def box(self, corners: Corners, colour: Colour, width: int = 2) -> None:
        """The outline lies inside `corners`."""
        x0, y0, x1, y1 = map(round, corners)
        self._draw.rectangle((x0, y0, max(x0, x1 - 1), max(y0, y1 - 1)), None, colour, width)

    def masks(self, labels: np.ndarray, colours: Sequence[Colour], opacity: float = TINT) -> None:
        """Tints and outlines the areas of a label map: 1 gets the first colour, and 0 none."""
        alpha = np.where(borders(labels), 255, round(255 * opacity)).astype(np.uint8) * (labels > 0)
        self.image.paste(coloured(labels, [WHITE, *colours]), mask=Image.fromarray(alpha))

    def caption(self, lines: Sequence[str], colour: Colour, box: Corners, size: int = 11) -> bool:
        """Writes `lines`, or else the first alone, at a free edge of `box`. False if none is."""
        x0, y0, x1, y1 = box
        for shown in dict.fromkeys([tuple(lines), tuple(lines[:1])]):
            patch = self._patch(shown, colour, size)
            tops = (y0 - patch.height, y1, y0, y1 - patch.height)  # outside the box first
            corners = [(left, top) for top in tops for left in (x0, x1 - patch.width)]
            if self._paste(patch, corners):
                return True
        return False

    def tag(self, text: str, colour: Colour, places: Sequence[tuple[float, float]]) -> None:
        """One small line, centred on the first free one of the (x, y) `places`."""
        patch = self._patch([text], colour, 11)
        self._paste(patch, [(x - patch.width / 2, y - patch.height / 2) for x, y in places])

    def _patch(self, lines: Sequence[str], colour: Colour, size: int) -> Image.Image:
        room = min(self.image.width, 24 * size) - 6
        lines = [shortened(line, size, room) for line in lines]
        width, step = round(max(map(font(size).getlength, lines))) + 6, line_height(size)
        patch = Image.new("RGB", (width, step * len(lines)), colour)
        ink = INK if np.dot(colour, (0.3, 0.59, 0.11)) > 140 else WHITE
        for row, line in enumerate(lines):
            ImageDraw.Draw(patch).text((3, row * step), line, ink, font(size))
        return patch

    def _paste(self, patch: Image.Image, corners: Iterable[tuple[float, float]]) -> bool:
        """At the first of the top left `corners` that is free once the patch is moved inside."""
        for x, y in corners:
            left = max(0, min(round(x), self.image.width - patch.width))
            top = max(0, min(round(y), self.image.height - patch.height))
            area = self._taken[top : top + patch.height, left : left + patch.width]
            if area.shape == (patch.height, patch.width) and not area.any():
                area[:] = True
                self.captioned_share += area.size / self._taken.size
                self.image.paste(patch, (left, top))
                return True
        return False


def coloured(labels: np.ndarray, colours: Sequence[Colour]) -> Image.Image:
    """Each label as the colour at that position."""
    return Image.fromarray(np.array(colours, np.uint8).take(labels, axis=0))


def side_by_side(images: Sequence[Image.Image], gap: int = 4) -> Image.Image:
    """From left to right, level at the top, on white."""
    width = sum(image.width + gap for image in images) - gap
    strip, left = Image.new("RGB", (width, max(image.height for image in images)), WHITE), 0
    for image in images:
        strip.paste(image, (left, 0))
        left += image.width + gap
    return strip


def one_above_another(images: Sequence[Image.Image], gap: int = 0) -> Image.Image:
    """From top to bottom, level at the left, on white."""
    flipped = [image.transpose(Image.Transpose.TRANSPOSE) for image in images]
    return side_by_side(flipped, gap).transpose(Image.Transpose.TRANSPOSE)


def text_line(text: str, width: int, size: int, colour: Colour = INK) -> Image.Image:
    """One line on white, shortened to `width` pixels."""
    line = Image.new("RGB", (width, line_height(size) + 2), WHITE)
    ImageDraw.Draw(line).text((0, 0), shortened(text, size, width), colour, font(size))
    return line


def with_title(image: Image.Image, title: str, size: int = 16) -> Image.Image:
    """The image under one line of text."""
    return one_above_another([text_line(title, image.width, size), image], gap=2)


def with_legend(image: Image.Image, entries: Sequence[tuple[str, Colour]]) -> Image.Image:
    """The image above the first MAX_LEGEND (name, colour) entries, and a count of the rest."""
    if len(entries) > MAX_LEGEND:
        entries = [*entries[:MAX_LEGEND], (f"and {len(entries) - MAX_LEGEND} more", WHITE)]
    size, width = max(12, image.width // 80), max(image.width, MIN_SIDE // 2)
    rows: list[list[Image.Image]] = []
    for name, colour in entries:
        text = text_line(name, min(round(font(size).getlength(name)) + 1, 16 * size), size)
        entry = side_by_side([Image.new("RGB", (size, text.height - 3), colour), text])
        if not rows or sum(item.width + MARGIN for item in rows[-1]) + entry.width > width:
            rows.append([])
        rows[-1].append(entry)
    return one_above_another([image, *(side_by_side(row, MARGIN) for row in rows)], gap=4)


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
    """Pillow's name for the format of `path`. Call it early to refuse a wrong suffix."""
    if path.suffix.lower() not in PICTURE_FORMATS:
        raise UserError(f"{path} must end in one of {', '.join(PICTURE_FORMATS)}.")
    return PICTURE_FORMATS[path.suffix.lower()]


def save_picture(path: Path, image: Image.Image) -> None:
    """Writes a PNG or a JPEG, by the suffix, atomically."""
    with atomic_write(path) as stream:
        image.save(stream, picture_format(path), quality=88, subsampling=0)  # keeps thin lines
