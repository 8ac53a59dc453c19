"""What is kept of each example, so that classes can be added and edited without the photos."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_iou

from adefs_d2.common.images import Window
from adefs_d2.modeling.finding.encoders import Encoders, Tile
from adefs_d2.modeling.finding.photo import Photo
from adefs_d2.modeling.finding.regions import (
    Regions,
    Rows,
    core_of,
    mean_under,
    shapes_of,
    sides_of,
)
from adefs_d2.modeling.finding.segmenter import Masks, cell_centres
from adefs_d2.modeling.finding.tiling import tiles, zoom_for

SURROUNDINGS = 32  # clusters that stand for the cells of an example's photo
PARTS = 8  # clusters that stand for the cells of an example itself
CLOSE_UP_SIDE = 224  # pixels: a close-up is shrunk to the size of a large object in a scene
LEAST_FIT = 0.03  # how much more of a close-up's middle than of its rim the object's mask covers
LEAST_AGREEMENT = 0.3  # IoU of the mask's box with the user's, below which the mask is wrong
BOXES_AT_ONCE = 16

MaskOf = Callable[[int], Tensor | None]


@dataclass
class Exemplars(Rows):
    """One row an example."""

    vectors: Tensor  # (N, D): the trunk's mean under the mask
    parts: Tensor  # (N, PARTS, D) fp16
    colours: Tensor  # (N, 3)
    shapes: Tensor  # (N, 3), as `shapes_of` gives them
    margins: Tensor  # (N, 4): how far the user's box passes the mask's, in shares of its sides
    photo_sides: Tensor  # (N,) logarithms
    in_scene: Tensor  # (N,) False for a close-up, which tells neither a size nor a habit
    surroundings: Tensor  # (N, SURROUNDINGS, D) fp16: the photo, unlabelled objects included

    @classmethod
    def blank(cls, count: int, channels: int) -> Self:
        """With the shapes that stored rows must have."""
        return cls(
            vectors=torch.zeros(count, channels),
            parts=torch.zeros(count, PARTS, channels, dtype=torch.half),
            colours=torch.zeros(count, 3),
            shapes=torch.zeros(count, 3),
            margins=torch.zeros(count, 4),
            photo_sides=torch.zeros(count),
            in_scene=torch.zeros(count, dtype=torch.bool),
            surroundings=torch.zeros(count, SURROUNDINGS, channels, dtype=torch.half),
        )


def describe_examples(
    encoders: Encoders, photo: Photo, boxes: Tensor, mask_of: MaskOf = lambda _: None
) -> Exemplars:
    """For (N, 4) corners in a photo, each at the zoom at which it will be looked for.

    `mask_of` gives a row's (H, W) mask. Where it gives None, the segmenter outlines the box.
    """
    by_window: dict[Window, list[int]] = defaultdict(list)
    for row, box in enumerate(boxes):
        by_window[_window_for(box, *photo.size)].append(row)
    parts = []
    for window, rows in by_window.items():
        tile = encoders(photo, window)
        for start in range(0, len(rows), BOXES_AT_ONCE):
            some = rows[start : start + BOXES_AT_ONCE]
            given = tile.in_tile(boxes[some]).clamp(0, 1)
            outlined = encoders.segmenter.in_boxes(tile.encoding, given)
            parts.append(_describe(tile, given, outlined, map(mask_of, some)))
    order = torch.tensor([row for rows in by_window.values() for row in rows])
    return Exemplars.cat(parts)[order.argsort()]


def describe_close_up(encoders: Encoders, photo: Photo) -> Exemplars:
    """For a photo that shows one object, and has no box."""
    tile = encoders(photo, photo.whole, CLOSE_UP_SIDE)
    # A box around the whole photo would as often select its background.
    points = 0.5 + (cell_centres(3, 3) - 0.5) / 2
    regions = Regions.of(encoders.segmenter.at_points(tile.encoding, points), tile.grid)
    from_centre = (cell_centres(*tile.grid) - 0.5).abs().amax(dim=1)
    middle, rim = (
        F.normalize(x.float(), p=1, dim=0) for x in (from_centre < 0.3, from_centre > 0.42)
    )
    fit, best = (regions.cover.flatten(1) @ (middle - rim) * regions.quality).max(dim=0)
    box = regions.boxes[best] if fit > LEAST_FIT else torch.tensor([0.1, 0.1, 0.9, 0.9])
    logits = regions.logits[best] if fit > LEAST_FIT else _filled(box, regions.logits.shape[1:])
    return _describe(tile, box[None], Masks(logits[None], fit[None]), [None], in_scene=False)


def cluster_means(vectors: Tensor, count: int, steps: int = 4) -> Tensor:
    """k-means from evenly spaced rows, so the same every time."""
    means = vectors[torch.linspace(0, len(vectors) - 1, count).long()]
    for _ in range(steps):
        nearest = (vectors @ means.T - means.square().sum(dim=1) / 2).argmax(dim=1)
        sizes = nearest.bincount(minlength=count)[:, None]
        sums = torch.zeros_like(means).index_add(0, nearest, vectors)
        means = (sums / sizes).where(sizes > 0, means)
    return means


def _window_for(box: Tensor, height: int, width: int) -> Window:
    """The tile in which the box lies furthest from the edges."""
    windows = tiles(height, width, zoom_for(float(sides_of(box).prod().sqrt()), height, width))
    clearance = (box - torch.tensor(windows)) * torch.tensor([1, 1, -1, -1])
    return windows[int(clearance.amin(dim=1).argmax())]


def _describe(
    tile: Tile,
    given: Tensor,
    outlined: Masks,
    masks: Iterable[Tensor | None],
    in_scene: bool = True,
) -> Exemplars:
    """`given` are the user's boxes, as shares of the tile."""
    regions = Regions.of(outlined, tile.grid)
    agreement = box_iou(regions.boxes, given).diagonal().nan_to_num()
    if (failed := agreement < LEAST_AGREEMENT).any():
        logits = outlined.logits.cpu().clone()
        logits[failed] = torch.stack([_filled(box, logits.shape[1:]) for box in given[failed]])
        regions = Regions.of(Masks(logits, outlined.quality), tile.grid)

    cover, (x0, y0, x1, y1) = regions.cover.clone(), tile.window
    for row, mask in enumerate(masks):
        if mask is not None and mask[y0:y1, x0:x1].any():
            cover[row] = F.adaptive_avg_pool2d(mask[None, y0:y1, x0:x1].float(), tile.grid)[0]
    outwards = (given - regions.boxes) * torch.tensor([-1, -1, 1, 1])
    surroundings = cluster_means(tile.cells.flatten(0, 1), SURROUNDINGS).half()
    return Exemplars(
        mean_under(cover, tile.cells),
        torch.stack([cluster_means(tile.cells[own], PARTS) for own in core_of(cover)]).half(),
        mean_under(cover, tile.colours),
        shapes_of(regions, tile),
        outwards / sides_of(regions.boxes).repeat(1, 2) * ~failed[:, None],
        torch.full((len(given),), math.log(math.prod(tile.photo_size)) / 2),
        torch.full((len(given),), in_scene),
        surroundings.expand(len(given), -1, -1),
    )


def _filled(box: Tensor, shape: Sequence[int]) -> Tensor:
    """Logits of the mask that is the whole box."""
    x0, y0, x1, y1 = (box * torch.tensor([shape[1], shape[0]] * 2)).tolist()
    logits = -torch.ones(*shape)
    logits[math.floor(y0) : math.ceil(y1), math.floor(x0) : math.ceil(x1)] = 1
    return logits
