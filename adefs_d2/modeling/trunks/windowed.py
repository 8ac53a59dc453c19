"""Runs the paper's ResNet only where it can reach the pooled points. The features are exact."""

import copy
from typing import Any

import numpy as np
import torch
from detectron2.layers import Conv2d
from scipy import ndimage
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from adefs_d2.modeling.trunks.paper_resnet import PaperResNet

Window = tuple[slice, slice]


class WindowedResNet:
    """A snapshot of a trunk for inference, with batch norm folded into the convolutions."""

    def __init__(self, trunk: PaperResNet, resolution: int) -> None:
        self.trunk, self.resolution = trunk, resolution
        self.layers: Any = copy.deepcopy(trunk.layers).eval()
        for module in list(self.layers.modules()):
            norm = getattr(module, "norm", None)
            if isinstance(module, Conv2d) and isinstance(norm, nn.BatchNorm2d | nn.SyncBatchNorm):
                assert norm.running_mean is not None and norm.running_var is not None
                statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
                module.weight, module.bias = fuse_conv_bn_weights(module.weight, None, *statistics)
                module.norm = None

    def __call__(self, image: Tensor, boxes: Tensor) -> Tensor:
        """The (1, C, h, w) map of a (1, 3, H, W) image: right where RoIAlign reads, else zero."""
        needed = self._sampled_cells(
            boxes, *(side // self.trunk.stride for side in image.shape[2:])
        )
        plans: list[list[tuple[Window, Window]]] = []
        for layer in reversed(self.layers):
            # A layer looks this many of its output cells to each side, at most.
            reach = 1 if isinstance(layer, nn.AvgPool2d) else 2
            windows = ndimage.find_objects(ndimage.label(needed)[0])
            plans.insert(0, [(window, _grown(window, reach, needed.shape)) for window in windows])
            if layer is not self.layers[0]:
                needed = np.zeros([side * layer.stride for side in needed.shape], bool)
                for _, grown in plans[0]:
                    needed[_scaled(grown, layer.stride)] = True

        source = image
        for layer, plan in zip(self.layers, plans, strict=True):
            canvas = None
            for window, grown in plan:
                piece = source[:, :, *_scaled(grown, layer.stride)]
                piece = self.trunk.normalise(piece) if source is image else piece
                output = layer(piece.contiguous(memory_format=torch.channels_last))
                if canvas is None:
                    height, width = (side // layer.stride for side in source.shape[2:])
                    allocate = output.new_zeros if layer is self.layers[-1] else output.new_empty
                    canvas = allocate(1, height, width, output.shape[1]).permute(0, 3, 1, 2)
                inner = [
                    slice(part.start - whole.start, part.stop - whole.start)
                    for part, whole in zip(window, grown, strict=True)
                ]
                canvas[:, :, *window] = output[:, :, *inner]
            assert canvas is not None
            source = canvas
        return source

    def _sampled_cells(self, boxes: Tensor, height: int, width: int) -> np.ndarray:
        """RoIAlign reads the four cells around each bin's centre."""
        cells = boxes.cpu().numpy() / self.trunk.stride - 0.5
        steps = (np.arange(self.resolution) + 0.5) / self.resolution
        needed = np.zeros((height, width), bool)
        around = np.array([-1e-3, 1e-3, 1 - 1e-3, 1 + 1e-3])  # allows for rounding in the pooler
        for x0, y0, x1, y1 in cells:
            rows = np.floor((y0 + steps * (y1 - y0))[:, None] + around).clip(0, height - 1)
            columns = np.floor((x0 + steps * (x1 - x0))[:, None] + around).clip(0, width - 1)
            needed[np.ix_(rows.astype(int).ravel(), columns.astype(int).ravel())] = True
        return needed


def _grown(window: Window, reach: int, shape: tuple[int, ...]) -> Window:
    rows, columns = (
        slice(max(0, part.start - reach), min(limit, part.stop + reach))
        for part, limit in zip(window, shape, strict=True)
    )
    return rows, columns


def _scaled(window: Window, stride: int) -> Window:
    rows, columns = (slice(part.start * stride, part.stop * stride) for part in window)
    return rows, columns
