"""What the trunk sees: a window of an image, resampled to a size, and perhaps mirrored.

Pixels, boxes and masks all go through one `View`, which keeps them aligned.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate
from torchvision.ops import roi_align

from adefs_d2.common.windows import LARGE_PIXELS, patch_under

cv2.setNumThreads(0)  # the loaders' processes and threads already divide the work


@dataclass(frozen=True)
class View:
    """A `window` of the upright image, shown at `height` x `width` pixels."""

    window: tuple[float, float, float, float]  # x0, y0, x1, y1
    height: int
    width: int
    mirrored: bool = False
    is_crop: bool = False  # a region's window rather than the whole image

    @property
    def scale(self) -> float:
        """The least share of the image's resolution that the view needs."""
        x0, y0, x1, y1 = self.window
        return max(self.height / (y1 - y0), self.width / (x1 - x0))

    def boxes(self, boxes: Tensor) -> Tensor:
        """(N, 4) corner boxes of the image, in the view's pixels."""
        windows = torch.tensor(self.window).expand_as(boxes)
        moved = boxes_in_windows(boxes, windows, self.height, self.width)
        return mirror_boxes(moved, self.width) if self.mirrored else moved

    def image_boxes(self, boxes: Tensor) -> Tensor:
        """The inverse of `boxes`."""
        x0, y0, x1, y1 = self.window
        boxes = mirror_boxes(boxes, self.width) if self.mirrored else boxes
        scale = boxes.new_tensor([(x1 - x0) / self.width, (y1 - y0) / self.height] * 2)
        return boxes * scale + boxes.new_tensor([x0, y0] * 2)

    def image_pixels(self, ys: np.ndarray, xs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The image's rows and columns under these coordinates of the view."""
        x0, y0, x1, y1 = self.window
        xs = self.width - xs if self.mirrored else xs
        rows = np.clip(y0 + ys * (y1 - y0) / self.height, y0, math.ceil(y1) - 1)
        columns = np.clip(x0 + xs * (x1 - x0) / self.width, x0, math.ceil(x1) - 1)
        return rows.astype(np.int64), columns.astype(np.int64)

    def render(
        self, image: Image.Image | Tensor, size: tuple[int, int], *, exact: bool = False
    ) -> Tensor:
        """The view's (3, height, width) pixels, from any scaled copy of the image of `size`.

        Bytes give bytes, which is fastest. Floats, or `exact`, give floats without rounding.
        """
        if isinstance(image, Image.Image):
            image = self._without_excess(image, size)
        if not self.is_crop:
            pixels = image if isinstance(image, Tensor) else to_tensor(image)
            pixels = resize(pixels.float() if exact else pixels, self.height, self.width)
        else:
            patch, window = self._patch(image, size)
            if exact or patch.is_floating_point():
                windows = torch.tensor(window).float()[None]
                pixels = crop_windows(patch, windows, self.height, self.width)[0]
            else:
                pixels = _warp_bytes(patch, window, self.height, self.width)
        return pixels.flip(2) if self.mirrored else pixels

    def _without_excess(self, image: Image.Image, size: tuple[int, int]) -> Image.Image:
        """A huge window is first averaged down to about four times the view's resolution."""
        x0, y0, x1, y1 = self.window
        resolution = image.width / size[1]
        factor = int(resolution / self.scale / 4)
        if factor < 2 or (x1 - x0) * (y1 - y0) * resolution**2 <= LARGE_PIXELS:
            return image
        width, height = (math.ceil(side / factor) for side in image.size)
        return image.resize((width, height), Image.Resampling.BOX)

    def _patch(
        self, image: Image.Image | Tensor, size: tuple[int, int]
    ) -> tuple[Tensor, np.ndarray]:
        """The pixels that the window reads, and the window among them. The rest is not copied."""
        sides = tuple(image.shape[:0:-1]) if isinstance(image, Tensor) else image.size
        (left, top, right, bottom), window = patch_under(self.window, size, sides)
        if isinstance(image, Tensor):
            patch = image[:, top:bottom, left:right]
        else:
            patch = to_tensor(image.crop((left, top, right, bottom)))
        return patch, window


def crop_windows(image: Tensor, windows: Tensor, height: int, width: int) -> Tensor:
    """(N, 3, height, width) floats. RoIAlign averages when it shrinks, and exists in ONNX."""
    rois = torch.cat([torch.zeros_like(windows[:, :1]), windows], dim=1)
    return roi_align(image[None].float(), rois, (height, width), sampling_ratio=0, aligned=True)


def _warp_bytes(image: Tensor, window: np.ndarray, height: int, width: int) -> Tensor:
    """Samples the points that `crop_windows` does, straight from bytes."""
    extent, sides = window[2:] - window[:2], np.array([width, height])
    samples = sides * np.ceil(extent / sides).astype(int)
    steps = extent / samples
    sampled = cv2.warpAffine(
        image.permute(1, 2, 0).contiguous().numpy(),
        np.column_stack([np.diag(steps), window[:2] + steps / 2 - 0.5]),
        samples.tolist(),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    averaged = cv2.resize(sampled, (width, height), interpolation=cv2.INTER_AREA)
    return torch.from_numpy(averaged).permute(2, 0, 1)


def to_tensor(image: Image.Image) -> Tensor:
    """(3, H, W) bytes, channels last in memory."""
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def resize(image: Tensor, height: int, width: int) -> Tensor:
    """Pillow's bilinear filter, which torch computes several times faster on bytes."""
    batch = image.permute(1, 2, 0)[None].permute(0, 3, 1, 2)  # image[None] loses channels-last
    return interpolate(batch, (height, width), mode="bilinear", antialias=True)[0]


def corners(boxes: Tensor) -> Tensor:
    """From x, y, width, height to x0, y0, x1, y1."""
    return torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], dim=1)


def origins_and_sides(boxes: Tensor) -> Tensor:
    """The inverse of `corners`."""
    return torch.cat([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], dim=1)


def mirror_boxes(boxes: Tensor, width: float) -> Tensor:
    """Corner boxes in the mirrored image."""
    x0, y0, x1, y1 = boxes.unbind(1)
    return torch.stack([width - x1, y0, width - x0, y1], dim=1)


def boxes_in_windows(boxes: Tensor, windows: Tensor, height: int, width: int) -> Tensor:
    """Each corner box, in the pixels of its window resampled to this size."""
    origin, extent = windows[:, :2], windows[:, 2:] - windows[:, :2]
    scale = boxes.new_tensor([width, height]) / extent
    return (boxes - origin.repeat(1, 2)) * scale.repeat(1, 2)


def grow_boxes(boxes: Tensor, growth: float, image_size: Tensor) -> Tensor:
    """Crop boxes from tight corner boxes, inside an image of (width, height) `image_size`."""
    margins = (boxes[:, 2:] - boxes[:, :2]) * (growth - 1) / 2
    grown = boxes + torch.cat([-margins, margins], dim=1)
    return torch.minimum(grown.clamp(min=0), image_size.repeat(2))
