"""What the heads work on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from detectron2.layers import ShapeSpec, roi_align
from detectron2.modeling.poolers import assign_boxes_to_levels
from detectron2.structures import Boxes
from torch import Tensor

from adefs_d2.common.errors import UserError
from adefs_d2.data.mapper import Targets

CANONICAL_SIDE, CANONICAL_LEVEL = 224, 4  # equation 1 of the FPN paper


@dataclass
class Features:
    """The feature maps of N views, and the R regions in them."""

    maps: Tensor  # (N, C, h, w); the finest level, if the backbone has several
    stride: int
    rois: Tensor  # (R, 5): the view's place in the batch, then the crop box's corners
    trunk: Callable[[Tensor], Tensor] | None = None  # for sources that make images of their own
    regions: Tensor | None = None  # (R, D), set by the ROI heads before the sources run
    mask_logits: Tensor | None = None  # (R, h, w), set by mask pooling
    object_weights: Tensor | None = None  # (R, h * w), set by pooling in a region's own window
    coarser: Sequence[Tensor] = ()  # the further levels of a pyramid, each at twice the stride
    sizes: Sequence[tuple[int, int]] = ()  # each view's height and width, without padding
    windows: Tensor | None = None  # (N, 3, H, W): the views' pixels, for further encoders
    summaries: Tensor | None = None  # (N, C) for regions' own windows: a class token, or the mean
    targets: Mapping[str, Targets] = field(default_factory=dict)  # by source, if there are labels

    @property
    def vectors(self) -> Tensor:
        """(R, D): the feature of each region, which the few-shot classifiers receive."""
        assert self.regions is not None
        return self.regions

    def pool(self, side: int) -> Tensor:
        """(R, C, side, side) by RoIAlign with one sample a bin, from the level that suits a box."""
        # Autocast would round the boxes too: in bfloat16, 1101 becomes 1104.
        with torch.autocast(self.maps.device.type, enabled=False):
            pooled = [
                roi_align(maps.float(), self.rois, (side, side), 0.5**n / self.stride, 1, True)
                for n, maps in enumerate([self.maps, *self.coarser])
            ]
        if not self.coarser:
            return pooled[0]
        # Pooling every level and choosing afterwards needs no count from the device.
        finest = self.stride.bit_length() - 1
        limits = finest, finest + len(self.coarser), CANONICAL_SIDE, CANONICAL_LEVEL
        levels = assign_boxes_to_levels([Boxes(self.rois[:, 1:])], *limits)
        return torch.stack(pooled)[levels, torch.arange(levels.shape[0], device=levels.device)]


class FeatureMaps(dict[str, Tensor]):
    """The backbone's maps by name, as ROI heads take them, with what else our heads share."""

    def __init__(self, maps: Mapping[str, Tensor], shared: Features) -> None:
        super().__init__(maps)
        self.shared = shared


def choose_levels(shapes: Mapping[str, ShapeSpec], names: Sequence[str]) -> dict[str, ShapeSpec]:
    """The maps that MODEL.ROI_HEADS.IN_FEATURES `names`, finest first: one, or a pyramid."""
    names = names if names and len(shapes) > 1 else list(shapes)
    advice = f"Set MODEL.ROI_HEADS.IN_FEATURES to one or more of {', '.join(shapes)}."
    if unknown := [name for name in names if name not in shapes]:
        raise UserError(f"The backbone has no map called {unknown[0]}. {advice}")
    levels = {name: shapes[name] for name in sorted(names, key=lambda name: shapes[name].stride)}
    finest = next(iter(levels.values()))
    for depth, shape in enumerate(levels.values()):
        if (shape.channels, shape.stride) != (finest.channels, finest.stride << depth):
            raise UserError(
                f"The maps {', '.join(levels)} are not a pyramid, with equal channels and doubling "
                f"strides. {advice}"
            )
    return levels
