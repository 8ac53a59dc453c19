"""One training example, as a supervision source sees it when it makes its targets."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from adefs_d2.common.masks import RunLengthMap, box_mask, decode_edges, paint_masks, sample_mask
from adefs_d2.data.datasets import Record
from adefs_d2.data.views import View


@dataclass
class Sample:
    """One view of an image with its labelled regions. Boxes are in the view's pixels."""

    record: Record  # the Detectron2 dict
    view: View
    regions: list[Record]  # the annotations that this step uses
    ignored: list[Record]  # every other object, for pixel losses to leave out
    classes: np.ndarray  # (R,)
    crop_boxes: Tensor  # (R, 4) corners, in the view's pixels
    tight_boxes: Tensor  # (R, 4)
    image: Tensor | None  # (3, H, W) RGB bytes; None if the frozen trunk's features are cached
    rng: np.random.Generator

    def attributes(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """(R, count) values, zero for a region that has none, and which regions have them."""
        rows = [region["attributes"] for region in self.regions]
        values = np.array([row or [0.0] * count for row in rows])
        return values, np.array([bool(row) for row in rows])

    def mask_on_grid(self, region: Record, box: Sequence[float], side: int) -> np.ndarray:
        """The share of each of `side` x `side` cells of the view's `box` that the region covers."""
        if "segmentation" not in region:
            return np.zeros((side, side), np.float32)
        steps = (np.arange(2 * side) + 0.5) / (2 * side)
        x0, y0, x1, y1 = box
        rows, columns = self.view.image_pixels(y0 + steps * (y1 - y0), x0 + steps * (x1 - x0))
        edges = decode_edges(region["segmentation"]["counts"])
        inside = sample_mask(edges, self.record["height"], rows, columns)
        return inside.reshape(side, 2, side, 2).mean(axis=(1, 3), dtype=np.float32)

    def label_map(self, layers: Sequence[tuple[Record, int]]) -> RunLengthMap:
        """Labels at the view's size: 0, then each (object, label) over the earlier ones."""
        height, width = self.record["height"], self.record["width"]

        def mask(item: Record) -> str:
            if "segmentation" in item:
                return item["segmentation"]["counts"]
            return box_mask(item["bbox"], height, width)

        centres = np.arange(self.view.height) + 0.5, np.arange(self.view.width) + 0.5
        masks = [(mask(item), label) for item, label in layers]
        return paint_masks(masks, height, *self.view.image_pixels(*centres))
