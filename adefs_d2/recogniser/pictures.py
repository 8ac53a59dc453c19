"""Draws predictions on their images."""

import colorsys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont

from adefs_d2.common.files import atomic_write, safe_file_name
from adefs_d2.recogniser.inputs import DECODERS, Photo
from adefs_d2.recogniser.predictions import Prediction

FONT = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")  # Pillow's own lacks accents
MIN_SIDE, MAX_SIDE = 400, 1600  # of a picture's longer side
UNKNOWN_COLOUR = (215, 215, 215)


def picture_paths(photos: Sequence[Photo], folder: Path) -> list[Path]:
    """Named after their images, and distinct even where the file system ignores case."""
    taken: dict[str, Path] = {}
    for photo in photos:
        stem = safe_file_name(Path(photo.name).stem)
        names = (f"{stem}{f'-{n}' * (n > 1)}.labelled.jpg" for n in count(1))
        name = next(name for name in names if name.casefold() not in taken)
        taken[name.casefold()] = folder / name
    return list(taken.values())


def write_pictures(
    paths: Sequence[Path],
    photos: Sequence[Photo],
    predictions: Sequence[Prediction],
    labels: Sequence[str],
) -> None:
    def write(path: Path, photo: Photo, own: Sequence[Prediction]) -> None:
        picture = draw_predictions(photo, own, labels)
        with atomic_write(path) as stream:
            picture.save(stream, "JPEG", quality=90, subsampling=0)

    remaining = iter(predictions)
    groups = [list(islice(remaining, len(photo.boxes))) for photo in photos]
    with ThreadPoolExecutor(DECODERS) as pool:
        list(pool.map(write, paths, photos, groups))


def draw_predictions(
    photo: Photo, predictions: Sequence[Prediction], labels: Sequence[str]
) -> Image.Image:
    side = min(max(*photo.size, MIN_SIDE), MAX_SIDE)
    scale = side / max(photo.size)
    height, width = (max(1, round(n * scale)) for n in photo.size)
    picture = photo.read(scale).resize((width, height), Image.Resampling.BILINEAR)
    draw = ImageDraw.Draw(picture)
    colours = [_colour(item.label, labels) for item in predictions]
    for item, colour in zip(predictions, colours, strict=True):
        if item.box:
            x, y, box_width, box_height = (n * scale for n in item.box)
            draw.rectangle((x, y, x + box_width, y + box_height), None, colour, 2 + side // 800)
    for item, colour in zip(predictions, colours, strict=True):  # captions lie over all outlines
        # A small box has no room for the nearest class.
        text = "unknown" if item.box and item.label is None else item.caption
        font = ImageFont.truetype(FONT, side // (48 if item.box else 28))
        fit = min(1, 0.95 * width / font.getlength(text))
        font = font.font_variant(size=max(7, int(font.size * fit)))
        text_width, text_height = font.getlength(text) + 6, sum(font.getmetrics()) + 2
        x, y = (n * scale for n in (item.box or (0, 0))[:2])
        x, y = max(0, min(x, width - text_width)), max(0, y - text_height)
        draw.rectangle((x, y, x + text_width, y + text_height), colour)
        draw.text((x + 3, y + 1), text, "black", font)
    return picture


def _colour(label: str | None, labels: Sequence[str]) -> tuple[int, ...]:
    if label is None:
        return UNKNOWN_COLOUR
    hue = (0.15 + 0.618 * labels.index(label)) % 1  # the golden ratio keeps neighbours apart
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.55, 1))
