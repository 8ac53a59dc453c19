"""The attributes-guided attention module (Huang et al., AAAI 2021)."""

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F

ALIGNMENT_LOSSES = {
    "soft_margin": lambda own, guided: F.softplus(-own * guided),
    "l1": lambda own, guided: F.l1_loss(own, guided, reduction="none"),
    "mse": lambda own, guided: F.mse_loss(own, guided, reduction="none"),
    "smooth_l1": lambda own, guided: F.smooth_l1_loss(own, guided, reduction="none"),
}


class ChannelAttention(nn.Module):
    """Weighs the channels of a map, from its pooled vectors and any attributes."""

    def __init__(self, channels: int, attribute_count: int, pools: tuple[str, ...]) -> None:
        super().__init__()
        self.pools = pools
        self.mlp = nn.Sequential(
            nn.Linear(channels + attribute_count, channels // 4, bias=False),
            nn.ReLU(),
            nn.Linear(channels // 4, channels, bias=False),
        )

    def forward(self, maps: Tensor, attributes: Tensor) -> Tensor:
        """(N, C, 1, 1) from (N, C, H, W) maps and (N, D) attributes; D is 0 if self-guided."""
        pooled = [maps.mean((2, 3)) if pool == "avg" else maps.amax((2, 3)) for pool in self.pools]
        logits = [self.mlp(torch.cat([vector, attributes], dim=1)) for vector in pooled]
        return torch.stack(logits).sum(dim=0).sigmoid()[:, :, None, None]


class SpatialAttention(nn.Module):
    """Weighs the cells of a map, from their channels and any attributes."""

    def __init__(self, channels: int, attribute_count: int, pools: tuple[str, ...]) -> None:
        super().__init__()
        self.pools = pools
        self.conv = nn.Conv2d(len(pools), 1, 7, padding=3, bias=False)

    def forward(self, maps: Tensor, attributes: Tensor) -> Tensor:
        """(N, 1, H, W)."""
        spread = attributes[:, :, None, None].expand(-1, -1, *maps.shape[2:])
        stacked = torch.cat([maps, spread], dim=1)
        pooled = [stacked.mean(1) if pool == "avg" else stacked.amax(1) for pool in self.pools]
        return self.conv(torch.stack(pooled, dim=1)).sigmoid()


ATTENTIONS = {"channel": ChannelAttention, "spatial": SpatialAttention}


class Agam(nn.Module):
    """Two branches of attention, built from the keys under MODEL.AGAM.

    With no attributes it is the control: one self-guided branch for support and query.
    """

    def __init__(self, settings: CfgNode, channels: int, attribute_count: int) -> None:
        super().__init__()
        self.alignment_loss = ALIGNMENT_LOSSES[settings.ALIGNMENT_LOSS]

        def branch(attributes: int) -> nn.ModuleDict:
            sizes = channels, attributes, settings.POOLS
            return nn.ModuleDict({name: ATTENTIONS[name](*sizes) for name in settings.ATTENTION})

        self.self_guided = branch(0)
        self.attributes_guided = branch(attribute_count) if attribute_count else None

    def forward(self, maps: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The self-guided branch: the refined maps, and each step's attention."""
        attention = {}
        for name, step in self.self_guided.items():
            attention[name] = step(maps, _no_attributes(maps))
            maps = maps * attention[name]
        return maps, attention

    def guided(self, maps: Tensor, attributes: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The attributes-guided branch: the refined maps, and each step's (N,) alignment loss."""
        assert self.attributes_guided is not None
        losses = {}
        for name, step in self.attributes_guided.items():
            guided, own = step(maps, attributes), self.self_guided[name](maps, _no_attributes(maps))
            own, target = (F.normalize(item.flatten(1).float()) for item in (own, guided.detach()))
            losses[name] = self.alignment_loss(own, target).mean(dim=1)
            maps = maps * guided
        return maps, losses


def _no_attributes(maps: Tensor) -> Tensor:
    return maps.flatten(1)[:, :0]
