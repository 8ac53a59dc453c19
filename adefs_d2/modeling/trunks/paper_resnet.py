"""The paper's ResNet-10, -18 and -34: its strides come early, and an average pool ends it."""

from functools import partial

from detectron2.config import CfgNode
from detectron2.layers import Conv2d, ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY
from detectron2.modeling.backbone.resnet import BasicBlock, BasicStem
from fvcore.nn.weight_init import c2_msra_fill
from torch import Tensor, nn

from adefs_d2.modeling.trunks.base import Trunk, make_norm

BLOCKS_PER_STAGE = {10: (1, 1, 1, 1), 18: (2, 2, 2, 2), 34: (3, 4, 6, 3)}


@BACKBONE_REGISTRY.register()
class PaperResNet(Trunk):
    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec | None = None) -> None:
        settings, norm = cfg.MODEL.RESNETS, partial(make_norm, cfg)
        channels = settings.STEM_OUT_CHANNELS
        layers: list[nn.Module] = [BasicStem(3, channels, norm)]
        total_stride = 4
        for stage, count in enumerate(BLOCKS_PER_STAGE[settings.DEPTH]):
            width = settings.STEM_OUT_CHANNELS << stage
            for stride in [settings.STAGE_STRIDES[stage]] + [1] * (count - 1):
                block = BasicBlock(channels, width, stride=stride, norm=norm)
                if stride > 1 and block.shortcut is None:  # Detectron2's first stage never strides
                    block.shortcut = Conv2d(width, width, 1, stride, bias=False, norm=norm(width))
                    c2_msra_fill(block.shortcut)
                layers.append(block)
                channels, total_stride = width, total_stride * stride
        super().__init__(channels, total_stride)
        self.layers = nn.Sequential(*layers, nn.AvgPool2d(3, stride=1, padding=1))

    def compute(self, normalised: Tensor) -> Tensor:
        return self.layers(normalised)
