"""Finds also the classes that have a name and no example, which no heat map can point to."""

import torch
from detectron2.structures import Instances, pairwise_ioa, pairwise_iou
from torch import Tensor
from torchvision.ops import box_area

from adefs_d2.modeling.finding.cues import touched_edges
from adefs_d2.modeling.finding.guided import MIN_SCORE, GuidedProposals
from adefs_d2.modeling.finding.photo import Photo
from adefs_d2.modeling.finding.proposals import SegmentProposals, best_first

OUTLINES_PER_CHECK = 3  # for each of the preset's `checks`, this many are classified
LEAST_AREA = 0.004  # of the photo; SAM is surest of small parts, which would use up that number
SAME_OBJECT, PART_OF = 0.5, 0.8  # the IoU of two boxes, and the share of one inside another


class GuidedAndUnguidedProposals(GuidedProposals):
    """Before the guided proposals come the best outlines from a grid of points."""

    def propose(self, photo: Photo) -> Instances:
        outlines, guided = SegmentProposals.propose(self, photo), super().propose(photo)
        shares = outlines.object_boxes.tensor / torch.tensor(photo.size[::-1] * 2)
        is_background = touched_edges(shares).sum(dim=1) > 1
        outlines = outlines[(box_area(shares) >= LEAST_AREA) & ~is_background]
        outlines = outlines[: OUTLINES_PER_CHECK * self.preset.checks]
        columns = guided.shortlist.shape[1]
        outlines.shortlist = torch.full((len(outlines), columns), -1)  # which marks them
        outlines.class_logits = torch.zeros(len(outlines), columns)
        return Instances.cat([outlines, guided])

    def worth_describing(self, proposals: Instances) -> int:
        outlines = _outline_count(proposals)
        return outlines + super().worth_describing(proposals[outlines:])

    def finds(self, proposals: Instances, described: Instances) -> Instances:
        """The guided finds, less those that a class without examples has a better claim to."""
        outlines, described = _outline_count(proposals), described.to("cpu")
        taught = super().finds(proposals[outlines:], described[outlines:])
        seen = proposals[: len(described)]
        untaught = Instances(
            proposals.image_size,
            pred_boxes=seen.object_boxes,
            pred_classes=described.pred_classes,
            scores=seen.objectness_logits.sigmoid() * described.scores * described.familiarity,
            pred_masks=seen.masks,
            mask_boxes=seen.mask_boxes,
        )
        untaught = best_first(untaught[untaught.pred_classes >= len(self.classes)])
        untaught = untaught[~_repeats_a_better(untaught)]
        is_same = pairwise_iou(taught.pred_boxes, untaught.pred_boxes) > SAME_OBJECT
        is_taken = (is_same & (untaught.scores >= MIN_SCORE)).any(dim=1)
        return best_first(Instances.cat([taught[~is_taken], untaught]))


def _outline_count(proposals: Instances) -> int:
    return int((proposals.shortlist[:, 0] < 0).sum())


def _repeats_a_better(found: Instances) -> Tensor:
    """Whether each is an earlier find again, or a part or the surroundings of one of its class."""
    inside = pairwise_ioa(found.pred_boxes, found.pred_boxes) > PART_OF
    is_nested = (inside | inside.T) & (found.pred_classes[:, None] == found.pred_classes)
    is_same = pairwise_iou(found.pred_boxes, found.pred_boxes) > SAME_OBJECT
    return (is_nested | is_same).tril(-1).any(dim=1)
