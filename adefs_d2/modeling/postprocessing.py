"""From what the heads say about each view to what the model says about the image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from detectron2.layers import paste_masks_in_image
from detectron2.structures import Boxes, Instances
from torch import Tensor

from adefs_d2.data.views import View

Output = dict[str, Any]


@dataclass(frozen=True)
class CellMap:
    """Values for each cell of a feature map, and the cells that the image covers."""

    values: Tensor  # (..., h, w)
    extent: tuple[float, float]  # rows and columns, without padding

    def enlarged(self, height: int, width: int) -> Tensor:
        """(..., height, width), by nearest neighbour as in training."""
        rows, columns = (
            ((torch.arange(pixels, device=self.values.device) + 0.5) * cells / pixels)
            .long()
            .clamp(max=min(available, math.ceil(cells)) - 1)
            for pixels, cells, available in zip(
                (height, width), self.extent, self.values.shape[-2:], strict=True
            )
        )
        return self.values.index_select(-1, columns).index_select(-2, rows)


def join_views(
    outputs: Sequence[Output], views: Sequence[View], size: tuple[int, int], count: int
) -> Output:
    """The first `count` regions of the views, in an image of `size`, and the last view's rest."""
    pieces = []
    for output, view in zip(outputs, views, strict=True):
        fields = {
            name: Boxes(view.image_boxes(value.tensor)) if isinstance(value, Boxes) else value
            for name, value in output["instances"].get_fields().items()
        }
        pieces.append(Instances(size, **fields))
    instances = Instances.cat(pieces)[:count]
    instances.pred_boxes.clip(size)
    return outputs[-1] | {"instances": instances}


def paste_masks(instances: Instances) -> Tensor:
    """(N, height, width) booleans, from the small `pred_masks` that lie in `mask_boxes`."""
    masks = instances.pred_masks[:, 0].float()
    return paste_masks_in_image(masks, instances.mask_boxes, instances.image_size).bool()


def at_full_size(output: Output) -> Output:
    """Detectron2's format: masks and maps with a value for each pixel."""
    instances = output["instances"]
    if instances.has("mask_boxes"):
        instances.pred_masks = paste_masks(instances)
        instances.remove("mask_boxes")
    return {
        name: value.enlarged(*instances.image_size) if isinstance(value, CellMap) else value
        for name, value in output.items()
    }
