"""What any registered backbone needs in order to serve as the trunk."""

from collections.abc import Sequence

import torch
from detectron2.config import CfgNode
from detectron2.modeling import Backbone
from torch import Tensor, nn

from adefs_d2.common.errors import UserError
from adefs_d2.modeling.trunks.base import Trunk

PROBE_CELLS = 4


class Normaliser(nn.Module):
    """From RGB in 0 to 255 to a Detectron2 backbone's input, by INPUT.FORMAT and MODEL.PIXEL_*."""

    mean: Tensor
    std: Tensor

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        self.to_bgr = cfg.INPUT.FORMAT == "BGR"
        for name, values in (("mean", cfg.MODEL.PIXEL_MEAN), ("std", cfg.MODEL.PIXEL_STD)):
            self.register_buffer(name, torch.tensor(values).float().view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return ((images.flip(1) if self.to_bgr else images) - self.mean) / self.std


def probe_backbone(cfg: CfgNode, backbone: Backbone, levels: Sequence[str]) -> None:
    """Refuse maps that are not where their stride says, and freeze weights that they never use.

    Boxes would be misplaced on such a map, and DDP refuses a weight that gets no gradient.
    """
    if isinstance(backbone, Trunk) and not backbone.needs_probe:
        return
    strides = {name: backbone.output_shape()[name].stride for name in levels}
    side = max(PROBE_CELLS * max(strides.values()), backbone.size_divisibility)
    name = cfg.MODEL.TIMM.NAME if isinstance(backbone, Trunk) else cfg.MODEL.BACKBONE.NAME
    with torch.set_grad_enabled(not cfg.MODEL.BACKBONE.FROZEN):
        maps = backbone.eval()(torch.zeros(1, 3, side, side))
        total = torch.stack([maps[level].sum() for level in levels]).sum()
    for level, stride in strides.items():
        cells = maps[level].shape[-1]
        # A model that is already trained keeps the geometry that it was trained with.
        if cells != side // stride and not cfg.MODEL.WEIGHTS:
            raise UserError(
                f"The trunk {name} gives a map of {cells}x{cells} cells for {side} pixels, where "
                f"its stride of {stride} promises {side // stride}, so boxes would be misplaced. "
                "Choose a trunk whose convolutions are padded."
            )
    if total.requires_grad:
        weights = [weight for weight in backbone.parameters() if weight.requires_grad]
        gradients = torch.autograd.grad(total, weights, allow_unused=True)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.requires_grad_(gradient is not None)
