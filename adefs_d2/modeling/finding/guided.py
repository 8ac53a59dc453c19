"""The proposal generator of a recogniser: its examples say where to prompt, and what to keep."""

import math

import torch
from detectron2.structures import Boxes, Instances, pairwise_ioa
from torch import Tensor
from torchvision.ops import nms

from adefs_d2.common.images import Window
from adefs_d2.modeling.finding.classes import TaughtClasses
from adefs_d2.modeling.finding.cues import (
    SHORTLIST,
    Cues,
    HeatMap,
    mask_cues,
    naming_check_cues,
    object_check_cues,
    rival_cues,
    touched_edges,
)
from adefs_d2.modeling.finding.encoders import Encoders, Tile
from adefs_d2.modeling.finding.photo import Photo
from adefs_d2.modeling.finding.presets import Preset
from adefs_d2.modeling.finding.proposals import SegmentProposals, best_first, is_featureless
from adefs_d2.modeling.finding.regions import Regions
from adefs_d2.modeling.finding.scorers import Scorers
from adefs_d2.modeling.finding.search import COLD, SURE, Search
from adefs_d2.modeling.finding.tiling import tiles

MIN_SCORE = 0.15  # every cue is measured against the examples, so one threshold serves every task
MIN_BEST_SCORE = 0.45  # a photo with no find this sure most often holds nothing
MAX_FINDS = 2000  # in a photo
OVERLAP_IN_TILE, OVERLAP_ACROSS_TILES = 0.6, 0.5  # IoU of two boxes of one object
WORTH_A_CHECK, WORTH_KEEPING = 0.06, 0.002  # scores
GROUP = 8  # surer finds of its class inside a box, which make it a crowd or its background
NESTED, NESTED_PENALTY = 0.8, 2.0  # share of a mask inside a better one of its class, and logit
CLUMPED_CLASSES = 2
SEEDS = 16  # the best masks, whose hot patches are tried as boxes


class GuidedProposals(SegmentProposals):
    """Its proposals also have a `shortlist` of classes, and their `class_logits`."""

    def __init__(
        self,
        encoders: Encoders,
        preset: Preset,
        box_growth: float,
        classes: TaughtClasses,
        scorers: Scorers,
    ) -> None:
        super().__init__(
            load_encoders=lambda: encoders, preset=preset, box_growth=box_growth, limit=MAX_FINDS
        )
        self.classes, self.scorers = classes, scorers

    def propose(self, photo: Photo) -> Instances:
        self.cut_short = False
        proposals = self._in_window(photo, photo.whole)
        for zoom in self.classes.zooms(*photo.size, is_same_scene=self._is_same_scene(proposals)):
            for window in tiles(*photo.size, zoom):
                both = Instances.cat([proposals, self._in_window(photo, window)])
                proposals = self._best(both, OVERLAP_ACROSS_TILES)
        return proposals

    def search(self, tile: Tile, heat_map: HeatMap) -> tuple[Regions, Tensor, Cues] | None:
        """All the masks that the prompts give, with their `mask_cues`."""
        shortlists, measured = [], []

        def judge(regions: Regions) -> Tensor:
            shortlist, cues = mask_cues(regions, tile, self.classes, heat_map)
            shortlists.append(shortlist)
            measured.append(cues)
            return self.scorers.mask(cues).amax(dim=1)

        search = Search(self.encoders.segmenter, tile, judge)
        interest = self.classes.relative_heat(heat_map.heat).view(tile.grid)
        search.prompt_points(interest, self.preset.patience)
        self.cut_short |= search.was_cut_short
        if not search.parts:
            return None
        regions, logits = Regions.cat(search.parts), torch.cat(search.logits)
        seeds = nms(regions.boxes, logits, OVERLAP_IN_TILE)[:SEEDS]
        covers, likeliest = regions.cover[seeds], torch.cat(shortlists)[seeds, 0]
        search.prompt_boxes(covers, heat_map.heat.T[likeliest].view_as(covers))
        for heat, sides in self._clumps(tile, heat_map):
            search.prompt_sized_boxes(heat, sides)
        cues = {name: torch.cat([part[name] for part in measured]) for name in measured[0]}
        return Regions.cat(search.parts), torch.cat(shortlists), cues

    def select(self, regions: Regions, shortlist: Tensor, cues: Cues, tile: Tile) -> Instances:
        """One proposal for each object among the masks."""
        kept, among_rivals = keep_distinct(regions, shortlist, cues, self.scorers)
        overlap = among_rivals["within_classmate"].maximum(among_rivals["around_classmate"])
        logits = self.scorers.among_rivals(among_rivals) - NESTED_PENALTY * (overlap > NESTED)
        proposals = self.proposals_of(regions[kept], logits, tile)
        proposals.shortlist = shortlist[kept]
        proposals.class_logits = self.scorers.naming(cues)[kept]
        likeliest = proposals.shortlist.gather(1, proposals.class_logits.argmax(1, keepdim=True))
        drawn = self.classes.habit(proposals.object_boxes.tensor, likeliest[:, 0])
        proposals.proposal_boxes = self.crop_boxes(drawn, tile.photo_size)
        return proposals

    def no_proposals(self, size: tuple[int, int]) -> Instances:
        proposals = super().no_proposals(size)
        proposals.class_logits = torch.zeros(0, min(SHORTLIST, len(self.classes)))
        proposals.shortlist = proposals.class_logits.long()
        return proposals

    def worth_describing(self, proposals: Instances) -> int:
        return min(
            self.preset.checks, int((proposals.objectness_logits.sigmoid() > WORTH_A_CHECK).sum())
        )

    def finds(self, proposals: Instances, described: Instances) -> Instances:
        """Each object under its best class and, always below `MIN_SCORE`, its runners-up."""
        objectness, class_logits = (
            proposals.objectness_logits.clone(),
            proposals.class_logits.clone(),
        )
        if count := len(described):
            first, described = proposals[:count], described.to("cpu")
            class_logits[:count] = self.scorers.checked_naming(naming_check_cues(first, described))
            cues = object_check_cues(first, described, class_logits[:count])
            objectness[:count] = self.scorers.checked(cues)
        chances, order = class_logits.softmax(dim=1).sort(dim=1, descending=True)
        chances[:, 0] **= 0.5  # doubt between two classes should not make an object vanish
        chances[:, 1:] *= 2 * MIN_SCORE  # a runner-up's chance is at most a half
        scores = objectness.sigmoid()[:, None] * chances
        if (scores < MIN_BEST_SCORE).all():
            scores *= MIN_SCORE / MIN_BEST_SCORE
        rows, ranks = (scores > WORTH_KEEPING).nonzero(as_tuple=True)
        classes = proposals.shortlist.gather(1, order)[rows, ranks]
        found = Instances(
            proposals.image_size,
            pred_boxes=Boxes(self.classes.habit(proposals.object_boxes.tensor[rows], classes)),
            pred_classes=classes,
            scores=scores[rows, ranks],
            pred_masks=proposals.masks[rows],
            mask_boxes=proposals.mask_boxes[rows],
        )
        found.pred_boxes.clip(found.image_size)
        found = best_first(found)[:MAX_FINDS]
        return found[~_is_group(found)]

    def _in_window(self, photo: Photo, window: Window) -> Instances:
        if not is_featureless(photo, window):
            tile = self.encoders(photo, window)
            if candidates := self.search(tile, HeatMap.of(tile, self.classes)):
                return self._best(_whole_objects(self.select(*candidates, tile), tile), overlap=1)
        return self.no_proposals(photo.size)

    def _is_same_scene(self, proposals: Instances) -> bool:
        """Whether the best of a whole photo is sure, and takes about its examples' share of it.

        If so, a photo larger than theirs shows more detail, and not more of the scene.
        """
        if not len(proposals) or proposals.objectness_logits[0].sigmoid() < SURE:
            return False
        size = (proposals.object_boxes[0].area() / math.prod(proposals.image_size)).log() / 2
        likeliest = proposals.shortlist[0, proposals.class_logits[0].argmax()]
        expected = self.classes.expected_sizes(*proposals.image_size)[:, likeliest]
        by_share, by_pixels = (size - expected).abs()
        return bool(by_share < by_pixels)

    def _clumps(self, tile: Tile, heat_map: HeatMap) -> list[tuple[Tensor, Tensor]]:
        """The heat and the usual box of the classes of even size that fill most of the tile."""
        heat = heat_map.heat / self.classes.typical
        hottest, owners = heat.max(dim=1)
        shares = owners[hottest > COLD].bincount(minlength=len(self.classes)) / len(owners)
        x0, y0, x1, y1 = tile.window
        sides = self.classes.usual_sides(*tile.photo_size) / torch.tensor([x1 - x0, y1 - y0])
        shares *= self.classes.has_even_size & (shares > 2 * sides.prod(dim=1))
        fullest = shares.argsort(descending=True)[:CLUMPED_CLASSES].tolist()
        return [(heat[:, n].reshape(tile.grid), sides[n]) for n in fullest if shares[n]]

    def _best(self, proposals: Instances, overlap: float) -> Instances:
        logits = proposals.objectness_logits
        kept = nms(proposals.object_boxes.tensor, logits, overlap)
        self.cut_short |= bool((logits[kept[MAX_FINDS:]].sigmoid() > MIN_SCORE).any())
        return proposals[kept[:MAX_FINDS]]


def keep_distinct(
    regions: Regions, shortlist: Tensor, cues: Cues, scorers: Scorers
) -> tuple[Tensor, Cues]:
    """The rows that survive NMS, best first, and their cues for `Scorers.among_rivals`."""
    logits, best = scorers.mask(cues).max(dim=1, keepdim=True)
    kept = nms(regions.boxes, logits[:, 0], OVERLAP_IN_TILE)
    return kept, rival_cues(regions, kept, logits[:, 0], shortlist.gather(1, best)[:, 0])


def _is_group(found: Instances) -> Tensor:
    """For finds that are sorted, best first."""
    holds = pairwise_ioa(found.pred_boxes, found.pred_boxes) > 0.9
    members = (found.pred_classes[:, None] == found.pred_classes) & (found.scores >= MIN_SCORE)
    return (holds & members).tril(-1).sum(dim=1) >= GROUP


def _whole_objects(proposals: Instances, tile: Tile) -> Instances:
    """Without those that the tile cuts off: a neighbour or the whole photo has them."""
    height, width = tile.photo_size
    is_inner = torch.tensor(tile.window) != torch.tensor([0, 0, width, height])
    is_cut = touched_edges(tile.in_tile(proposals.object_boxes.tensor)) & is_inner
    return proposals[~is_cut.any(dim=1)]
