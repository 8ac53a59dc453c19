"""Measurements that say whether a mask is one whole object of a class. None names a class."""

from dataclasses import dataclass
from typing import Self

import torch
from detectron2.structures import Instances
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_iou

from adefs_d2.modeling.finding.classes import TaughtClasses
from adefs_d2.modeling.finding.encoders import Tile
from adefs_d2.modeling.finding.regions import Regions, core_of, mean_under, ring_around, shapes_of

Cues = dict[str, Tensor]
SHORTLIST = 3  # classes considered for a mask, so that time hardly grows with their number
EDGE = 0.01  # of a tile's side: a box this near to the edge touches it
SAME_MASK = 0.8  # IoU
LEAST_PREVALENCE = 0.002
TYPICAL_SIZE_GAP = 0.7  # in standard deviations: stands in where close-ups tell no size


@dataclass
class HeatMap:
    """Each cell of a tile, and its cosine with each class."""

    cells: Tensor  # (cells, D) whitened unit vectors
    heat: Tensor  # (cells, classes)

    @classmethod
    def of(cls, tile: Tile, classes: TaughtClasses) -> Self:
        cells = classes.whitening(tile.cells.flatten(0, 1))[1]
        return cls(cells, cells @ classes.prototypes.T)


def mask_cues(
    regions: Regions, tile: Tile, classes: TaughtClasses, heat_map: HeatMap
) -> tuple[Tensor, Cues]:
    """Each mask's (N, K) likeliest classes, and the (N, K) cues of each of those pairs."""
    ring = ring_around(regions.cover)
    by_class = _look_cues(regions, ring, tile, classes) | _shape_cues(regions, tile, classes)
    gaps = [by_class[f"{name}_gap"] for name in ("size", "aspect", "fill", "colour")]
    fit = -torch.stack(gaps).sum(dim=0)
    by_class["shape_lead"] = (fit - _best_rival(fit)).clamp(-4, 2)
    by_class["below_hottest"] = by_class["likeness"] - heat_map.heat.amax(dim=0)
    plausible = by_class["likeness"] + by_class["fine_likeness"] + 0.02 * fit
    shortlist = plausible.topk(min(SHORTLIST, len(classes)), dim=1).indices

    cover = regions.cover.flatten(1)
    cells = cover.sum(dim=1, keepdim=True)
    heat = heat_map.heat.T[shortlist]  # (N, K, cells)
    hot = (heat - (heat @ cover[:, :, None]) / cells[:, :, None] / 2).clamp(min=0)
    inside, around = ((hot @ weights.flatten(1)[:, :, None])[..., 0] for weights in (cover, ring))
    cues = {name: values.gather(1, shortlist) for name, values in by_class.items()} | {
        "heat_share": inside / (inside + around + 1e-6),  # a part leaves its object's heat outside
        "cold_share": ((hot == 0) * cover[:, None]).sum(dim=2) / cells,
        "typical": classes.typical[shortlist],
        "prevalence": (classes.prevalence[shortlist] + LEAST_PREVALENCE).log(),
        "quality": regions.quality[:, None],
        "stability": regions.stability[:, None],
        "cells": cells.log(),
        "edges": touched_edges(regions.boxes).sum(dim=1, keepdim=True).float(),
    }
    cues |= _apartness_cues(cover, ring.flatten(1), heat_map.cells)
    cues |= _part_cues(core_of(regions.cover).flatten(1), shortlist, classes, heat_map.cells)
    return shortlist, {name: values.expand_as(shortlist) for name, values in cues.items()}


def touched_edges(boxes: Tensor) -> Tensor:
    """(N, 4) booleans, for corners that are shares of a tile."""
    return torch.cat([boxes[:, :2] < EDGE, boxes[:, 2:] > 1 - EDGE], dim=1)


def rival_cues(regions: Regions, kept: Tensor, logits: Tensor, classes: Tensor) -> Cues:
    """How each kept mask stands to the others: a part of a better one, a group, or by itself.

    `kept` are rows of the other arguments, best first.
    """
    masks = (regions.logits[:, ::2, ::2] > 0).flatten(1).float()
    areas, shared = masks.sum(dim=1).clamp(min=1), masks[kept] @ masks.T
    ious = shared / (areas[kept, None] + areas - shared)
    votes = (ious > SAME_MASK).sum(dim=1).clamp(min=1)
    ious, within = ious[:, kept], shared[:, kept] / areas[kept, None]
    logits, boxes, alike = logits[kept], regions.boxes[kept], classes[kept, None] == classes[kept]
    better, scores = torch.ones_like(within).tril(-1), logits.sigmoid()
    return {
        "alone": logits,
        "within_better": (within * better * scores).amax(dim=1),
        "around_better": (within.T * better * scores).amax(dim=1),
        "within_classmate": (within * better * alike).amax(dim=1),
        "around_classmate": (within.T * better * alike).amax(dim=1),
        "box_overlap": (box_iou(boxes, boxes) * better).amax(dim=1),
        "mask_overlap": (ious * better).amax(dim=1),
        "votes": votes.log(),
        "best_classmate": logits.where(alike, -torch.inf).amax(dim=1),
        "best_of_all": logits.max().expand_as(logits),
        "held": ((within.T > SAME_MASK) * (ious < 0.6) * alike * scores).sum(dim=1).log1p(),
    }


def naming_check_cues(proposals: Instances, described: Instances) -> Cues:
    """(N, K) for each shortlist: the first opinion, and that of the ROI heads' classifier."""
    chances = described.pred_probabilities.gather(1, proposals.shortlist)
    return {"first": proposals.class_logits, "window": (chances + 0.01).log()}


def object_check_cues(proposals: Instances, described: Instances, class_logits: Tensor) -> Cues:
    """Whether a region's own window looks like any class, and like the one that it was given."""
    chosen = proposals.shortlist.gather(1, class_logits.argmax(dim=1, keepdim=True))
    logs = (described.pred_probabilities + 0.01).log()
    return {
        "first": proposals.objectness_logits,
        "familiarity": described.familiarity.logit(0.002),
        "agreement": logs.gather(1, chosen)[:, 0] - logs.amax(dim=1),
    }


def _look_cues(regions: Regions, ring: Tensor, tile: Tile, classes: TaughtClasses) -> Cues:
    fine, coarse = classes.whitening(mean_under(regions.cover, tile.cells))
    likeness, fine_likeness = coarse @ classes.prototypes.T, fine @ classes.fine_prototypes.T
    owners = classes.classes.expand(len(coarse), -1)
    nearest = likeness.scatter_reduce(
        1, owners, coarse @ classes.examples.T, "amax", include_self=False
    )
    background = F.pad(coarse @ classes.background.T, (0, 1)).amax(dim=1, keepdim=True)
    ridge = fine @ classes.ridge
    return {
        "likeness": likeness,
        "fine_likeness": fine_likeness,
        "relative_likeness": likeness / classes.typical,
        "nearest_example": nearest - likeness,
        "over_background": likeness - background,
        "ridge": ridge,
        "lead": likeness - _best_rival(likeness).clamp(min=0),
        "fine_lead": fine_likeness - _best_rival(fine_likeness).clamp(min=0),
        "ridge_lead": ridge - _best_rival(ridge).clamp(min=0),
        "ring_likeness": classes.whitening(mean_under(ring, tile.cells))[1] @ classes.prototypes.T,
    }


def _apartness_cues(cover: Tensor, ring: Tensor, cells: Tensor) -> Cues:
    """(N, 1): whether a mask's look ends at its edge, whatever the class."""
    means = F.normalize(cover, p=1, dim=1) @ cells
    coherence, alike = means.norm(dim=1, keepdim=True), F.normalize(means) @ cells.T
    hot = (alike - coherence / 2).clamp(min=0)
    inside, around, anywhere = ((hot * own).sum(dim=1, keepdim=True) for own in (cover, ring, 1))
    return {
        "coherence": coherence,
        "like_ring": (alike * F.normalize(ring, p=1, dim=1)).sum(dim=1, keepdim=True),
        "like_tile": alike.mean(dim=1, keepdim=True),
        "share_of_nearby": inside / (inside + around + 1e-6),
        "share_of_tile": inside / (anywhere + 1e-6),
    }


def _part_cues(cores: Tensor, shortlist: Tensor, classes: TaughtClasses, cells: Tensor) -> Cues:
    """Whether each of a mask's cells is a part of the class, and each of its parts is there."""
    explained, complete = torch.zeros(2, *shortlist.shape)
    for row, (core, own) in enumerate(zip(cores, shortlist, strict=True)):
        alike = classes.parts[own] @ cells[core].T  # (K, parts, cells)
        explained[row], complete[row] = (alike.amax(dim=axis).mean(dim=1) for axis in (1, 2))
    return {
        "explained": explained,
        "explained_lead": explained - _best_rival(explained).clamp(min=0),
        "complete": complete,
        "complete_lead": complete - _best_rival(complete).clamp(min=0),
    }


def _shape_cues(regions: Regions, tile: Tile, classes: TaughtClasses) -> Cues:
    shapes, spreads = shapes_of(regions, tile), classes.shapes.variances.sqrt()
    gaps = (shapes[:, None] - classes.shapes.means) / spreads
    by_share, by_pixels = shapes[:, :1] - classes.expected_sizes(*tile.photo_size)[:, None]
    size = by_share.where(by_share.abs() < by_pixels.abs(), by_pixels) / spreads[:, 0]
    colours = mean_under(regions.cover, tile.colours)[:, None] - classes.colours.means
    # Logarithms, so that one odd measurement cannot outweigh all the others.
    return {
        "size": size.asinh() * classes.has_size,
        "size_gap": size.where(classes.has_size, TYPICAL_SIZE_GAP).square().log1p(),
        "aspect_gap": gaps[..., 1].square().log1p(),
        "fill_gap": gaps[..., 2].square().log1p(),
        "colour_gap": (colours.square() / classes.colours.variances).mean(dim=2).log1p(),
    }


def _best_rival(scores: Tensor) -> Tensor:
    """For each class, the best score of the others."""
    first, second = F.pad(scores, (0, 1), value=-torch.inf).topk(2, dim=1).values.split(1, dim=1)
    return second.where(scores == first, first)
