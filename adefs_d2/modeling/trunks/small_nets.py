"""Conv-4 and ResNet-12, the usual trunks for 84-pixel episodes."""

from itertools import pairwise

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY
from torch import Tensor, nn
from torch.nn import functional as F

from adefs_d2.modeling.trunks.base import Trunk, make_norm


class _HalvingTrunk(Trunk):
    """Four blocks, each followed by a max pool that rounds down: 84 pixels become 5 cells."""

    rounds_down = True

    def __init__(self, cfg: CfgNode, blocks: list[nn.Module], channels: int) -> None:
        mean, std = (
            tuple(value / 255 for value in values)
            for values in (cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD)
        )
        super().__init__(channels, 16, mean, std)
        self.blocks = nn.ModuleList(blocks)
        self.initialise(cfg.MODEL.BACKBONE.INIT)

    @property
    def size_divisibility(self) -> int:
        return 1

    def compute(self, normalised: Tensor) -> Tensor:
        for block in self.blocks:
            normalised = F.max_pool2d(block(normalised), 2)
        return normalised


def _conv(cfg: CfgNode, inputs: int, outputs: int, kernel: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, make_norm(cfg, outputs))


@BACKBONE_REGISTRY.register()
class Conv4(_HalvingTrunk):
    """Four convolutions of 64 channels (Vinyals et al. 2016)."""

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec | None = None) -> None:
        blocks = [
            _conv(cfg, inputs, 64).append(nn.ReLU(inplace=True)) for inputs in (3, 64, 64, 64)
        ]
        super().__init__(cfg, [*blocks], 64)


class _ResidualBlock(nn.Module):
    def __init__(self, cfg: CfgNode, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            _conv(cfg, inputs, outputs),
            nn.LeakyReLU(0.1),
            _conv(cfg, outputs, outputs),
            nn.LeakyReLU(0.1),
            _conv(cfg, outputs, outputs),
        )
        self.shortcut = _conv(cfg, inputs, outputs, kernel=1)

    def forward(self, maps: Tensor) -> Tensor:
        return F.leaky_relu(self.body(maps) + self.shortcut(maps), 0.1)


@BACKBONE_REGISTRY.register()
class ResNet12(_HalvingTrunk):
    """Four residual blocks of three convolutions, of 64 to 512 channels."""

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec | None = None) -> None:
        widths = (3, 64, 128, 256, 512)
        super().__init__(cfg, [_ResidualBlock(cfg, *pair) for pair in pairwise(widths)], widths[-1])
