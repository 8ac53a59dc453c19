"""From an image and tight boxes to two vectors for each box, the same in Python and in ONNX."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from adefs_d2.data.batch import PAD_COLOUR
from adefs_d2.data.views import (
    boxes_in_windows,
    corners,
    crop_windows,
    region_windows,
    resize,
)
from adefs_d2.modeling import RegionClassifier
from adefs_d2.modeling.features import Features

BOX_GROWTH = 1.35  # of each side. The poolings expect a loose crop box, and users draw tight ones.


class Embedder(nn.Module):
    """Sizes are (height, width), and boxes are (N, 4): x, y, width, height."""

    def __init__(self, model: RegionClassifier, box_growth: float = BOX_GROWTH) -> None:
        super().__init__()
        self.model, self.box_growth = model.requires_grad_(False), box_growth
        self.settings = model.cfg.INPUT
        self.has_windows = self.settings.VIEW == "region"
        # Without a window of its own, a box has no summary: that vector is then empty.
        self.widths = model.roi_heads.feature_size, model.backbone.channels * self.has_windows
        self.eval()

    def forward(self, image: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        return self.embed(*self.views(image, boxes, (image.shape[1], image.shape[2])))

    def needed_scale(self, boxes: Tensor, size: tuple[int, int]) -> float:
        """The least share of its resolution at which the image may be decoded."""
        if not self.settings.REDUCED_DECODING:
            return 1.0
        if not self.has_windows:
            return self._resized(size)[0] / size[0]
        limits = boxes.new_tensor(size[::-1])
        windows = region_windows(self._crop_boxes(boxes, limits), limits, self.settings.REGION)
        return self.settings.REGION.SIZE / float((windows[:, 2:] - windows[:, :2]).min())

    def views(self, image: Tensor, boxes: Tensor, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """The trunk's input, and the crop boxes' corners in it.

        `image` is (3, h, w) bytes, and may be a reduced copy of the image of `size`.
        """
        limits = _width_and_height(*size)
        crop_boxes = self._crop_boxes(boxes, limits)
        if self.has_windows:
            height = width = self.settings.REGION.SIZE
            windows = region_windows(crop_boxes, limits, self.settings.REGION)
            reduction = _width_and_height(*image.shape[1:]) / limits
            pixels = crop_windows(image, windows * reduction.repeat(2), height, width)
        else:
            height, width = self._resized(size)
            windows = F.pad(limits, (2, 0))[None]
            pixels = resize(image.float(), height, width)[None]
        shares = boxes_in_windows(crop_boxes, windows, 1, 1)
        return self._padded(pixels), shares * _width_and_height(height, width).repeat(2)

    def embed(self, pixels: Tensor, crop_boxes: Tensor) -> tuple[Tensor, Tensor]:
        """For each box, the heads' pooled vector and the trunk's summary of its window."""
        trunk = self.model.backbone
        maps, summaries = trunk.map_and_summary(pixels)
        owners = torch.arange(crop_boxes.shape[0], device=crop_boxes.device) * int(self.has_windows)
        rois = torch.cat([owners[:, None].float(), crop_boxes], dim=1)
        pooled = self.model.roi_heads.embed(Features(maps, trunk.stride, rois, self.model.trunk))
        return pooled.float(), (summaries if self.has_windows else pooled[:, :0]).float()

    def _crop_boxes(self, boxes: Tensor, limits: Tensor) -> Tensor:
        margins = boxes[:, 2:] * (self.box_growth - 1) / 2
        grown = corners(boxes) + torch.cat([-margins, margins], dim=1)
        return torch.minimum(grown.clamp(min=0), limits.repeat(2))

    def _resized(self, size: tuple[int, int]) -> tuple[int, int]:
        """`resized_shape` in whole numbers, which export can follow for any image size."""
        short, long = torch.sym_min(*size), torch.sym_max(*size)

        def resized(side: int) -> int:
            by_short = (2 * side * self.settings.MIN_SIZE_TEST + short) // (2 * short)
            by_long = (2 * side * self.settings.MAX_SIZE_TEST + long) // (2 * long)
            fitted = torch.sym_max(1, torch.sym_min(by_short, by_long))
            return fitted if self.settings.ENLARGE else torch.sym_min(fitted, side)

        return resized(size[0]), resized(size[1])

    def _padded(self, pixels: Tensor) -> Tensor:
        multiple = self.model.backbone.size_divisibility
        if self.has_windows and self.settings.REGION.SIZE % multiple == 0:
            return pixels
        rows, columns = ((n + multiple - 1) // multiple * multiple - n for n in pixels.shape[2:])
        colour = pixels.new_tensor(PAD_COLOUR)[:, None, None]
        return F.pad(pixels - colour, (0, columns, 0, rows)) + colour


def _width_and_height(height: int, width: int) -> Tensor:
    """Unlike torch.tensor, this does not freeze the example's size into an exported graph."""
    return torch.stack([torch.scalar_tensor(width), torch.scalar_tensor(height)])
