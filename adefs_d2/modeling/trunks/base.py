"""What all trunks share."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec, get_norm
from detectron2.modeling import Backbone
from detectron2.utils import comm
from torch import Tensor, nn

from adefs_d2.modeling.frozen import run_frozen

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Trunk(Backbone):
    """Takes RGB in 0 to 255. Its preprocessing is in its state, so it travels with the weights."""

    mean: Tensor
    std: Tensor
    needs_probe = False  # whether its geometry or gradients could be other than it declares
    rounds_down = False  # whether it drops a last, partial cell
    # Two heights and widths that it takes, if it may be compiled once it is frozen.
    trial_sizes: tuple[tuple[int, int], ...] = ()

    def __init__(
        self,
        channels: int,
        stride: int,
        mean: tuple[float, ...] = IMAGENET_MEAN,
        std: tuple[float, ...] = IMAGENET_STD,
    ) -> None:
        super().__init__()
        self.channels, self.stride = channels, stride
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1))

    @property
    def size_divisibility(self) -> int:
        return self.stride

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {"map": ShapeSpec(channels=self.channels, stride=self.stride)}

    def initialise(self, mode: str) -> None:
        """Kaiming's normal weights, by `fan_in` or `fan_out`. `default` leaves the layers' own."""
        for module in self.modules() if mode != "default" else []:
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode=mode)  # type: ignore[arg-type]

    def normalise(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std

    def compute(self, normalised: Tensor) -> Tensor:
        """The map of normalised images, which is all that a subclass must write."""
        raise NotImplementedError

    def describe(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The map, and (N, channels) for each whole image: a ViT's class token, or the mean."""
        maps = self.compute(self.normalise(images))
        return maps, maps.mean(dim=(2, 3))

    def maps_and_summaries(self, images: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """As `describe`, by the fastest way."""
        if not self.trial_sizes:
            maps, summaries = self.describe(images)
            return {"map": maps}, summaries
        cells, summaries = run_frozen(self, self.channels_last, images, self.trial_sizes)
        return {"map": cells.permute(0, 3, 1, 2)}, summaries

    def channels_last(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """As `describe`, with the map's axes in the order in which the heads read them."""
        maps, summaries = self.describe(images)
        return maps.permute(0, 2, 3, 1), summaries

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """(N, 3, H, W) to (N, channels, H / stride, W / stride)."""
        if self.trial_sizes:
            return self.maps_and_summaries(images)[0]
        return {"map": self.compute(self.normalise(images))}


@contextmanager
def keeping_statistics(trunk: nn.Module) -> Iterator[None]:
    """Batch norm does not learn its running statistics from the images that pass meanwhile.

    Those of turned crops or small patches would not suit the whole images that it sees in use.
    """
    kinds = nn.BatchNorm2d, nn.SyncBatchNorm
    momenta = {norm: norm.momentum for norm in trunk.modules() if isinstance(norm, kinds)}
    for norm in momenta:
        norm.momentum = 0.0
    try:
        yield
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum


def make_norm(cfg: CfgNode, channels: int, name: str = "") -> nn.Module:
    """Batch norm is synchronised whenever there are several processes."""
    name = name or cfg.MODEL.RESNETS.NORM
    if name == "GN":  # Detectron2's always has 32 groups, which a narrow trunk cannot fill
        return nn.GroupNorm(math.gcd(32, channels), channels)
    synchronised = "SyncBN" if cfg.MODEL.DEVICE.startswith("cuda") else "naiveSyncBN"
    return get_norm(synchronised if comm.get_world_size() > 1 else "BN", channels)
