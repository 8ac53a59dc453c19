"""What the trunk sees: a window of an image, resampled to a size, and perhaps mirrored.

Pixels, boxes and masks all go through one `View`, which keeps them aligned.
"""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from detectron2.config import CfgNode
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate
from torchvision.ops import roi_align

from adefs_d2.common.images import read_benchmark_image


@dataclass(frozen=True)
class View:
    window: tuple[float, float, float, float]  # x0, y0, x1, y1 in the upright image
    height: int
    width: int
    mirrored: bool = False
    is_crop: bool = False  # a region's window rather than the whole image

    def boxes(self, boxes: Tensor) -> Tensor:
        """(N, 4) corner boxes of the image, in the view's pixels."""
        windows = torch.tensor(self.window).expand_as(boxes)
        moved = boxes_in_windows(boxes, windows, self.height, self.width)
        return mirror_boxes(moved, self.width) if self.mirrored else moved

    def image_pixels(self, ys: np.ndarray, xs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The image's rows and columns under these coordinates of the view."""
        x0, y0, x1, y1 = self.window
        xs = self.width - xs if self.mirrored else xs
        rows = np.clip(y0 + ys * (y1 - y0) / self.height, y0, math.ceil(y1) - 1)
        columns = np.clip(x0 + xs * (x1 - x0) / self.width, x0, math.ceil(x1) - 1)
        return rows.astype(np.int64), columns.astype(np.int64)

    def read(self, path: Path, size: tuple[int, int], *, reduced: bool) -> Tensor:
        """(3, height, width) bytes. `reduced` lets a large JPEG decode at a smaller size."""
        x0, y0, x1, y1 = self.window
        needed = max(self.height / (y1 - y0), self.width / (x1 - x0))
        image = read_benchmark_image(path, size, needed if reduced else 1.0)
        if self.is_crop:
            scale = np.tile([image.width / size[1], image.height / size[0]], 2)
            pixels = self._resample(image, np.array(self.window) * scale)
        else:
            pixels = resize(to_tensor(image), self.height, self.width)
        return pixels.flip(2) if self.mirrored else pixels

    def _resample(self, image: Image.Image, window: np.ndarray) -> Tensor:
        left, top = np.maximum(np.floor(window[:2]) - 1, 0).astype(int).tolist()
        right, bottom = np.minimum(np.ceil(window[2:]) + 1, image.size).astype(int).tolist()
        patch = to_tensor(image.crop((left, top, right, bottom)))
        windows = torch.tensor(window - [left, top, left, top]).float()[None]
        return crop_windows(patch, windows, self.height, self.width)[0].round().byte()


def to_tensor(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def resize(image: Tensor, height: int, width: int) -> Tensor:
    """Pillow's bilinear filter, which torch computes several times faster on bytes."""
    batch = image.permute(1, 2, 0)[None].permute(0, 3, 1, 2)  # image[None] loses channels-last
    return interpolate(batch, (height, width), mode="bilinear", antialias=True)[0]


def corners(boxes: Tensor) -> Tensor:
    """From x, y, width, height to x0, y0, x1, y1."""
    return torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], dim=1)


def mirror_boxes(boxes: Tensor, width: float) -> Tensor:
    x0, y0, x1, y1 = boxes.unbind(1)
    return torch.stack([width - x1, y0, width - x0, y1], dim=1)


def boxes_in_windows(boxes: Tensor, windows: Tensor, height: int, width: int) -> Tensor:
    origin, extent = windows[:, :2], windows[:, 2:] - windows[:, :2]
    scale = boxes.new_tensor([width, height]) / extent
    return (boxes - origin.repeat(1, 2)) * scale.repeat(1, 2)


def crop_windows(image: Tensor, windows: Tensor, height: int, width: int) -> Tensor:
    """(N, 3, height, width) floats. RoIAlign averages when it shrinks, and exists in ONNX."""
    rois = torch.cat([torch.zeros_like(windows[:, :1]), windows], dim=1)
    return roi_align(image[None].float(), rois, (height, width), sampling_ratio=0, aligned=True)


def region_windows(boxes: Tensor, image_size: Tensor, settings: CfgNode) -> Tensor:
    """The window around each corner box, inside an image of (width, height) `image_size`."""
    centre, extent = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    if settings.SHAPE == "outer_square":
        extent = extent.amax(dim=1, keepdim=True).expand_as(extent)
    elif settings.SHAPE == "inner_square":
        extent = extent.amin(dim=1, keepdim=True).expand_as(extent)
    extent = torch.minimum((extent * settings.SCALE).clamp(min=settings.MIN_WINDOW), image_size)
    origin = torch.minimum((centre - extent / 2).clamp(min=0), image_size - extent)
    return torch.cat([origin, origin + extent], dim=1)


def random_window(box: Tensor, rng: np.random.Generator) -> Tensor:
    """The usual random resized crop: 8% to all of the area, aspect within 3:4 to 4:3."""
    extent = (box[2:] - box[:2]).numpy()
    area, aspect = rng.uniform(0.08, 1) * extent.prod(), (4 / 3) ** rng.uniform(-1, 1)
    size = np.minimum(np.sqrt([area * aspect, area / aspect]), extent)
    origin = box[:2].numpy() + rng.random(2) * (extent - size)
    return torch.tensor([*origin, *(origin + size)])


def resized_shape(
    height: int, width: int, short_side: int, max_side: int, enlarge: bool
) -> tuple[int, int]:
    scale = min(short_side / min(height, width), max_side / max(height, width))
    scale = scale if enlarge else min(scale, 1.0)
    return max(1, int(height * scale + 0.5)), max(1, int(width * scale + 0.5))
