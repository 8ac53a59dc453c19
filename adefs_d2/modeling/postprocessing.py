"""From what the heads say about each view to what the model says about the image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from detectron2.layers import paste_masks_in_image
from detectron2.structures import Boxes, Instances
from torch import Tensor

from adefs_d2.common.masks import encode_runs
from adefs_d2.data.views import View, origins_and_sides
from adefs_d2.sources.records import Segment, detection

Output = dict[str, Any]
STRIP_WIDTH = 512  # columns of a mask that are pasted at once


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


def rescaled(instances: Instances, height: int, width: int) -> Instances:
    """With all boxes moved to an image of another size."""
    scale = torch.tensor([width / instances.image_size[1], height / instances.image_size[0]] * 2)
    fields = {
        name: Boxes(value.tensor * scale) if isinstance(value, Boxes) else value
        for name, value in instances.get_fields().items()
    }
    return Instances((height, width), **fields)


def as_segments(instances: Instances, names: Sequence[str]) -> list[Segment]:
    """Finds as results to write or to score. No mask is ever as large as the image."""
    rows = zip(instances.pred_classes.tolist(), instances.scores.tolist(), strict=True)
    boxes = origins_and_sides(instances.pred_boxes.tensor).double().round(decimals=2).tolist()
    return [
        detection(names[number], boxes[row], round(score, 4), _run_lengths(instances[row]))
        for row, (number, score) in enumerate(rows)
    ]


def _run_lengths(instance: Instances) -> str | None:
    height, width = instance.image_size
    frame = instance.mask_boxes.tensor
    (x0, y0), (x1, y1) = frame[0, :2].long().tolist(), frame[0, 2:].ceil().long().tolist()
    small, strips = instance.pred_masks[:, 0].float(), [np.zeros(0, int)]
    for left in range(x0, min(x1, width), STRIP_WIDTH):
        size = min(y1, height) - y0, min(x1, width, left + STRIP_WIDTH) - left
        pixels = paste_masks_in_image(small, frame - torch.tensor([left, y0] * 2), size)[0]
        columns, rows = np.diff(pixels.numpy().T, axis=1, prepend=False, append=False).nonzero()
        strips.append((columns + left) * height + rows + y0)
    edges = np.concatenate(strips)
    return encode_runs(edges[::2], edges[1::2], height, width) if len(edges) else None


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
