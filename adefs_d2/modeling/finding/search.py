"""Prompts the segmenter where a tile looks most like a class, for as long as that finds things."""

from collections.abc import Callable

import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_iou

from adefs_d2.modeling.finding.encoders import Tile
from adefs_d2.modeling.finding.regions import Regions, mean_under, ring_around
from adefs_d2.modeling.finding.segmenter import Masks, Segmenter, cell_centres

PROMPTS_A_ROUND, MAX_ROUNDS = 8, 96
PROMISING = 0.1  # the score at which a new mask is worth another round
COLD = 0.25  # of a typical member's likeness: no object is looked for below it
SURE = 0.3  # the score from which a mask's place needs no box
COLD_BOX = 0.15  # as COLD, for the mean in a box
BOX_REACH = 0.35  # of a box's side, from its centre: the cells that it stands for
LEAST_CONTRAST = 0.06  # in colour with its ring: on plain ground, SAM just fills any box
LEAST_CELLS = 0.05  # that a mask must cover
GROWN, GROWTH_HEAT = 8, 0.5  # masks that get a second prompt, and the share of their heat it takes

Judge = Callable[[Regions], Tensor]  # each mask's logit of being one whole object


class Search:
    """Gathers a tile's masks in `parts`, and the judge's verdicts in `logits`."""

    def __init__(self, segmenter: Segmenter, tile: Tile, judge: Judge) -> None:
        self.segmenter, self.tile, self.judge = segmenter, tile, judge
        self.parts: list[Regions] = []
        self.logits: list[Tensor] = []
        self.was_cut_short = False

    def prompt_points(self, interest: Tensor, patience: int) -> None:
        """Rounds of points at the peaks of (rows, columns) `interest`, which each mask wears down.

        It ends after `patience` rounds that bring nothing new, or when all that is left is cold.
        """
        left, known, idle = interest.clamp(min=0), torch.zeros(0, 4), 0
        centres = cell_centres(*self.tile.grid)
        for _ in range(MAX_ROUNDS):
            if idle == patience or left.max() < COLD:
                return
            masks = self.segmenter.at_points(self.tile.encoding, centres[_take_peaks(left)])
            regions, logits = self._add(masks)
            best = logits.view(-1, 3).argmax(dim=1) + torch.arange(0, len(logits), 3)
            scores, boxes = logits[best].sigmoid(), regions.boxes[best]
            # A doubtful mask may be a group or the background, so it leaves more to try.
            trust = (0.5 + 2 * scores).clamp(max=0.9)
            wear = (2 * regions.cover[best]).clamp(max=1) * trust[:, None, None]
            left = left * (1 - wear.amax(dim=0))
            new = (scores > PROMISING) & (box_iou(boxes, known) < 0.5).all(dim=1)
            known, idle = torch.cat([known, boxes[new]]), idle + (not new.any())
        self.was_cut_short = True

    def prompt_boxes(self, covers: Tensor, heat: Tensor) -> None:
        """Box the hot patch that each mask lies in: a point often gives only a part of an object.

        Both arguments are (N, rows, columns), and `heat` is that of each mask's class.
        """
        boxes, (rows, columns) = torch.zeros(0, 4), self.tile.grid
        for cover, own in zip(covers, heat, strict=True):
            level = GROWTH_HEAT * (cover * own).sum() / cover.sum()
            patches = ndimage.label((own > level).numpy())[0]
            if number := patches.flat[int((cover * own).argmax())]:
                ys, xs = ndimage.find_objects(patches)[number - 1]
                box = torch.tensor([[xs.start, ys.start, xs.stop, ys.stop]])
                box = box / torch.tensor([columns, rows] * 2)
                if len(boxes) < GROWN and (box_iou(box, boxes) < 0.8).all():
                    boxes = torch.cat([boxes, box])
        if len(boxes):
            self._add(self.segmenter.in_boxes(self.tile.encoding, boxes))

    def prompt_sized_boxes(self, interest: Tensor, sides: Tensor) -> None:
        """Boxes of a class's usual size where no good mask is: a point cannot split a clump.

        `interest` is (rows, columns), and `sides` the width and height as shares of the tile.
        """
        regions, sure = Regions.cat(self.parts), torch.cat(self.logits).sigmoid() > SURE
        left = interest.clamp(min=0) * (1 - _union(regions.cover[sure]))
        reach = (sides.flip(0) * torch.tensor(left.shape) * BOX_REACH).round().long().tolist()
        window, centres = [2 * n + 1 for n in reach], cell_centres(*left.shape)
        for _ in range(MAX_ROUNDS):
            peaks: list[int] = []
            while len(peaks) < PROMPTS_A_ROUND:
                fit = F.avg_pool2d(left[None], window, 1, reach)[0]
                if fit.max() < COLD_BOX:
                    break
                peaks.append(int(fit.argmax()))
                _near(left, peaks[-1], *reach).zero_()
            if not peaks:
                return
            boxes = torch.cat([centres[peaks] - sides / 2, centres[peaks] + sides / 2], dim=1)
            regions, logits = self._add(
                self.segmenter.in_boxes(self.tile.encoding, boxes.clamp(0, 1)), LEAST_CONTRAST
            )
            promising = logits.sigmoid() > PROMISING
            if not promising.any():
                return
            left = left * (1 - _union(regions.cover[promising]))
        self.was_cut_short = True

    def _add(self, masks: Masks, least_contrast: float = 0) -> tuple[Regions, Tensor]:
        regions = Regions.of(masks, self.tile.grid)
        usable = regions.cover.sum(dim=(1, 2)) > LEAST_CELLS
        if least_contrast:
            weights = regions.cover, ring_around(regions.cover)
            inside, around = (mean_under(own, self.tile.colours) for own in weights)
            usable &= (inside - around).norm(dim=1) > least_contrast
        logits = torch.full((len(regions),), -torch.inf)
        if usable.any():
            self.parts.append(regions[usable])
            self.logits.append(self.judge(self.parts[-1]))
            logits[usable] = self.logits[-1]
        return regions, logits


def _take_peaks(left: Tensor) -> list[int]:
    """One round's cells, apart from each other. They and their neighbours lose interest."""
    peaks, this_round = [], left.clone()
    for _ in range(PROMPTS_A_ROUND):
        peaks.append(int(this_round.argmax()))
        for values, reach, share in ((this_round, 2, 0.5), (left, 1, 0.7)):
            _near(values, peaks[-1], reach, reach).mul_(share)
            values.view(-1)[peaks[-1]] = 0
    return peaks


def _near(values: Tensor, cell: int, rows: int, columns: int) -> Tensor:
    """A view of the cells within so many rows and columns of one."""
    row, column = divmod(cell, values.shape[1])
    return values[
        max(row - rows, 0) : row + rows + 1, max(column - columns, 0) : column + columns + 1
    ]


def _union(covers: Tensor) -> Tensor:
    return covers.sum(dim=0).clamp(max=1)
