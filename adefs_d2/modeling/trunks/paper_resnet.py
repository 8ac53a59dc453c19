"""The paper's ResNet-10, -18 and -34: its strides come early, and an average pool ends it."""

from functools import partial

import torch
from detectron2.config import CfgNode
from detectron2.layers import Conv2d, ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY
from detectron2.modeling.backbone.resnet import BasicBlock, BasicStem
from fvcore.nn.weight_init import c2_msra_fill
from torch import Tensor, nn

from adefs_d2.modeling.trunks.base import Trunk, make_norm

BLOCKS_PER_STAGE = {10: (1, 1, 1, 1), 18: (2, 2, 2, 2), 34: (3, 4, 6, 3)}


def _every_other_cell(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][:, :, ::2, ::2]


@BACKBONE_REGISTRY.register()
class PaperResNet(Trunk):
    """Built from the keys under MODEL.RESNETS; by default, 512 channels at stride 8."""

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec | None = None) -> None:
        settings, norm = cfg.MODEL.RESNETS, partial(make_norm, cfg)
        channels = settings.STEM_OUT_CHANNELS
        layers: list[nn.Module] = [BasicStem(3, channels, norm)]
        total_stride, names = 4, ["stem"]
        for stage, count in enumerate(BLOCKS_PER_STAGE[settings.DEPTH]):
            width = settings.STEM_OUT_CHANNELS << stage
            names += [f"res{stage + 2}.{block}" for block in range(count)]
            for stride in [settings.STAGE_STRIDES[stage]] + [1] * (count - 1):
                block = BasicBlock(channels, width, stride=stride, norm=norm)
                if stride > 1 and block.shortcut is None:  # Detectron2's first stage never strides
                    block.shortcut = Conv2d(width, width, 1, stride, bias=False, norm=norm(width))
                    c2_msra_fill(block.shortcut)
                if stride > 1 and channels % 8:
                    # oneDNN's AVX2 kernel for a strided 1x1 convolution so narrow corrupts memory.
                    block.shortcut.stride = (1, 1)
                    block.shortcut.register_forward_pre_hook(_every_other_cell)
                layers.append(block)
                channels, total_stride = width, total_stride * stride
        super().__init__(channels, total_stride)
        self.layers = nn.Sequential(*layers, nn.AvgPool2d(3, stride=1, padding=1))
        self.layer_names = names
        self.initialise(cfg.MODEL.BACKBONE.INIT)

    def compute(self, normalised: Tensor) -> Tensor:
        return self.layers(normalised)

    def detectron2_name(self, name: str) -> str:
        """What Detectron2's ResNet calls this entry of the state dict."""
        if not name.startswith("layers."):
            return name
        _, index, rest = name.split(".", 2)
        return f"{self.layer_names[int(index)]}.{rest}"

    def neutral_shortcut(self) -> dict[str, Tensor]:
        """The identity, for the first stage's shortcut, which other ResNets do not have."""
        ones = torch.ones(self.channels // 8)
        weights = {
            "weight": ones.diag()[:, :, None, None],
            "norm.weight": ones,
            "norm.bias": 0 * ones,
        }
        return {f"res2.0.shortcut.{name}": value for name, value in weights.items()}
