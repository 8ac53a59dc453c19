"""Detectron2 backbones with one output map, which carry their own preprocessing."""

from detectron2.modeling import BACKBONE_REGISTRY

from adefs_d2.modeling.trunks import paper_resnet, small_nets, timm_trunk  # noqa: F401
from adefs_d2.modeling.trunks.base import Trunk

__all__ = ["Trunk", "is_own_trunk"]


def is_own_trunk(name: str) -> bool:
    """Whether MODEL.BACKBONE.NAME is a `Trunk`, rather than another registered backbone."""
    builder = BACKBONE_REGISTRY.get(name) if name in BACKBONE_REGISTRY else None
    return isinstance(builder, type) and issubclass(builder, Trunk)
