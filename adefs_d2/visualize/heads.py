"""One picture of what every head of a model says about one photo. No torch."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image, ImageOps

from adefs_d2.visualize.drawing import (
    GREY,
    WHITE,
    DrawnObject,
    draw_label_map,
    draw_objects,
    one_above_another,
    scaled_photo,
    side_by_side,
    text_line,
    with_title,
)

SIDE, GAP = 640, 12  # pixels: a panel's longer side, and the space around things
THUMBNAIL, CARD_TEXT, CHARACTERS_A_LINE = 88, 320, 46
MAX_CARDS, LINES_A_HEAD = 12, 2


@dataclass(frozen=True)
class RegionAnswer:
    """What the heads say about one region.

    `drawn` has the class, score, refined box, mask and given box. `words` has the heads that
    answer in words, likeliest or coarsest first: `{"attributes": ["red", "round"], ...}`.
    """

    drawn: DrawnObject
    words: Mapping[str, Sequence[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Segmentation:
    """`labels` covers the whole photo, at any resolution, with positions in `names`."""

    labels: np.ndarray
    names: Sequence[str]
    background: int | None = None  # the label that is not painted


def draw_heads(
    pixels: np.ndarray | Image.Image,
    regions: Sequence[RegionAnswer],
    *,
    segmentation: Segmentation | None = None,
    scene: str | None = None,
    title: str = "",
    size: tuple[int, int] | None = None,
) -> Image.Image:
    """The regions on the photo, the segmentation beside it, and below them a card for each region.

    `pixels` and `size` are as for `draw_objects`. Only the first MAX_CARDS regions get a card.
    """
    described = regions[:MAX_CARDS] if any(region.words for region in regions) else []
    objects = [region.drawn for region in regions]
    if len(described) > 1:  # a number leads from a box to its card
        for index, item in enumerate(objects[: len(described)]):
            objects[index] = replace(item, number=index + 1)
    has_given = any(item.given_box is not None for item in objects)
    heading = "Regions" + " (white: the given box)" * has_given
    panels = [with_title(draw_objects(pixels, objects, size=size, side=SIDE), heading, 13)]
    if segmentation:
        labels, names, background = segmentation.labels, segmentation.names, segmentation.background
        label_map = draw_label_map(pixels, labels, names, side=SIDE, background=background)
        panels.append(with_title(label_map, "Segmentation", 13))
    parts = [side_by_side(panels, GAP)]
    photo, scale = scaled_photo(pixels, size, None)
    cards = [
        _card(photo, scale, item, region.words)
        for item, region in zip(objects, described, strict=False)
    ]
    if cards:
        across = max(1, (parts[0].width + GAP) // (cards[0].width + GAP))
        parts += [side_by_side(cards[at : at + across], GAP) for at in range(0, len(cards), across)]
    width = max(SIDE // 2, *(part.width for part in parts))
    if cards and len(regions) > len(cards):
        parts.append(text_line(f"and {len(regions) - len(cards)} more regions", width, 12, GREY))
    if headline := "  |  ".join(filter(None, [title, scene and f"scene: {scene}"])):
        parts.insert(0, text_line(headline, width, 17))
    return ImageOps.expand(one_above_another(parts, GAP), GAP, WHITE)


def _card(
    photo: Image.Image, scale: float, item: DrawnObject, words: Mapping[str, Sequence[str]]
) -> Image.Image:
    """A thumbnail in a frame of the class's colour, beside a line or two for each head."""
    lines = [text_line(item.headline, CARD_TEXT, 14)]
    for head, answers in words.items():
        text = f"{head}: {(' > ' if head == 'hierarchy' else ', ').join(answers) or 'none'}"
        wrapped = textwrap.wrap(text, CHARACTERS_A_LINE, max_lines=LINES_A_HEAD, placeholder="…")
        lines += [text_line(line, CARD_TEXT, 12, GREY) for line in wrapped]
    box = item.given_box if item.given_box is not None else item.box
    if box is not None:
        x0, y0, x1, y1 = (round(value * scale) for value in box)
        photo = photo.crop((x0, y0, max(x1, x0 + 1), max(y1, y0 + 1)))
    longer = max(photo.size)
    square = Image.new("RGB", (longer, longer), WHITE)
    square.paste(photo, ((longer - photo.width) // 2, (longer - photo.height) // 2))
    thumbnail = ImageOps.expand(square.resize((THUMBNAIL, THUMBNAIL)), 3, item.colour)
    return side_by_side([thumbnail, one_above_another(lines)], 6)
