"""Detectron2 proposal generators that outline objects with SAM 2.1."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn
from torchvision.ops import nms, roi_align

from adefs_d2.benchmark.regions import CROP_BOX_GROWTH
from adefs_d2.common.images import Window
from adefs_d2.data.views import grow_boxes
from adefs_d2.modeling.finding.encoders import Encoders, Tile
from adefs_d2.modeling.finding.photo import Photo
from adefs_d2.modeling.finding.presets import Preset, build_encoders, preset_named
from adefs_d2.modeling.finding.regions import Regions
from adefs_d2.modeling.finding.segmenter import cell_centres
from adefs_d2.modeling.finding.tiling import VIEW_SIDE

LEAST_PHOTO_SIDE = 16  # pixels
LEAST_CONTRAST = 8  # grey levels between the darkest and the lightest pixel
MASK_SIDE, MASK_FRAME = 96, 1.1  # a mask is kept at this resolution, in its box grown this much
SAME_OBJECT = 0.7  # IoU of two boxes
GOOD_OUTLINE = 1.5  # a logit
PROMPTS_AT_ONCE = 8


@PROPOSAL_GENERATOR_REGISTRY.register()
class SegmentProposals(nn.Module):
    """Proposes whatever SAM outlines from a grid of points, so it needs no examples.

    A proposal has `proposal_boxes`, the crop box for the ROI heads; `objectness_logits`;
    `object_boxes`, which are tight; and small `masks`, which lie in `mask_boxes`.

    Args:
        load_encoders: called on first use. Its weights are no part of a model's checkpoint.
        box_growth: of each side, from a tight box to a crop box.
        limit: the most proposals in an image.
    """

    @configurable
    def __init__(
        self,
        *,
        load_encoders: Callable[[], Encoders],
        preset: Preset,
        box_growth: float,
        limit: int,
    ) -> None:
        super().__init__()
        self.load_encoders, self.preset = load_encoders, preset
        self.box_growth, self.limit = box_growth, limit
        self.cut_short = False  # whether the last photo reached a limit, and may hold more

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: Any = None) -> dict[str, Any]:
        preset = preset_named(cfg.MODEL.PROPOSAL_GENERATOR.PRESET)
        device = torch.device(cfg.MODEL.DEVICE)

        def load() -> Encoders:
            return build_encoders(preset, download=True, with_trunk=False).placed_on(device)

        return {
            "load_encoders": load,
            "preset": preset,
            "box_growth": CROP_BOX_GROWTH,
            "limit": cfg.TEST.DETECTIONS_PER_IMAGE,
        }

    @cached_property
    def encoders(self) -> Encoders:
        return self.load_encoders()

    @torch.no_grad()
    def forward(
        self, images: ImageList, features: Any = None, gt_instances: Any = None
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        """For RGB images in 0 to 255, not normalised: the proposals, best first, and no losses."""
        return [self.propose(Photo.of(images[number].cpu())) for number in range(len(images))], {}

    def propose(self, photo: Photo) -> Instances:
        """The proposals of one photo."""
        self.cut_short = False
        if is_featureless(photo, photo.whole):
            return self.no_proposals(photo.size)
        tile = self.encoders(photo, photo.whole)
        points = cell_centres(self.preset.grid_side, self.preset.grid_side).split(PROMPTS_AT_ONCE)
        masks = (self.encoders.segmenter.at_points(tile.encoding, some) for some in points)
        regions = Regions.cat([Regions.of(some, tile.grid) for some in masks])
        regions = regions[Boxes(regions.boxes).nonempty()]
        logits = (regions.quality * regions.stability).logit(1e-4)
        kept = nms(regions.boxes, logits, SAME_OBJECT)
        self.cut_short = bool((logits[kept[self.limit :]] > GOOD_OUTLINE).any())
        kept = kept[: self.limit]
        return self.proposals_of(regions[kept], logits[kept], tile)

    def worth_describing(self, proposals: Instances) -> int:
        """How many of the first proposals go to the ROI heads."""
        return len(proposals)

    def finds(self, proposals: Instances, described: Instances) -> Instances:
        """The ROI heads' answers, with the proposals' boxes and masks, best first."""
        found = Instances(proposals.image_size, **described.to("cpu").get_fields())
        found.pred_boxes, found.mask_boxes = proposals.object_boxes, proposals.mask_boxes
        found.pred_masks = proposals.masks
        objectness = proposals.objectness_logits.sigmoid()
        found.scores = objectness * found.scores if found.has("scores") else objectness
        return best_first(found)

    def proposals_of(self, regions: Regions, logits: Tensor, tile: Tile) -> Instances:
        """In the photo's pixels."""
        boxes = tile.in_photo(regions.boxes)
        frames = grow_boxes(regions.boxes, MASK_FRAME, torch.ones(2))
        rows, columns = regions.logits.shape[1:]
        owners = torch.arange(len(regions))[:, None]
        rois = torch.cat([owners, frames * torch.tensor([columns, rows] * 2)], dim=1)
        masks = roi_align(regions.logits[:, None].float(), rois, MASK_SIDE, aligned=True)
        return Instances(
            tile.photo_size,
            proposal_boxes=self.crop_boxes(boxes, tile.photo_size),
            objectness_logits=logits,
            object_boxes=Boxes(boxes),
            masks=masks.sigmoid().half(),
            mask_boxes=Boxes(tile.in_photo(frames)),
        )

    def no_proposals(self, size: tuple[int, int]) -> Instances:
        names = "proposal_boxes", "object_boxes", "mask_boxes"
        boxes = {name: Boxes(torch.zeros(0, 4)) for name in names}
        masks = torch.zeros(0, 1, MASK_SIDE, MASK_SIDE).half()
        return Instances(size, objectness_logits=torch.zeros(0), masks=masks, **boxes)

    def crop_boxes(self, boxes: Tensor, size: tuple[int, int]) -> Boxes:
        return Boxes(grow_boxes(boxes, self.box_growth, boxes.new_tensor(size[::-1])))


def best_first(found: Instances) -> Instances:
    """Sorted by `scores`."""
    return found[found.scores.argsort(descending=True)]


def is_featureless(photo: Photo, window: Window) -> bool:
    """Whether a window's pixels are too few, or too alike, to show an object."""
    x0, y0, x1, y1 = window
    if min(x1 - x0, y1 - y0) < LEAST_PHOTO_SIDE:
        return True
    return all(own.max() - own.min() < LEAST_CONTRAST for own in photo.part(window, VIEW_SIDE))
