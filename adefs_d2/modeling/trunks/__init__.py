"""Detectron2 backbones with one output map."""

from adefs_d2.modeling.trunks import paper_resnet, small_nets, timm_trunk  # noqa: F401
from adefs_d2.modeling.trunks.base import Trunk

__all__ = ["Trunk"]
