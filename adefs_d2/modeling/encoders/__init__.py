"""Further frozen encoders, which see each region's window beside the backbone.

Each gives one named vector for a region, pooled where the ROI heads found the object. Nothing in
them trains, and a checkpoint does not hold their weights.
"""

from collections.abc import Sequence

import torch

from adefs_d2.common.errors import UserError
from adefs_d2.modeling.encoders.base import RegionEncoder, TimmEncoder
from adefs_d2.modeling.encoders.siglip import SiglipEncoder, is_siglip

__all__ = ["RegionEncoder", "load_encoders"]


def load_encoders(names: Sequence[str]) -> list[RegionEncoder]:
    """The pretrained encoders of MODEL.ENCODERS, on the CPU. They download on first use."""
    encoders: list[RegionEncoder] = []
    with torch.random.fork_rng([]):
        for name in names:
            try:
                encoders.append(SiglipEncoder(name) if is_siglip(name) else TimmEncoder(name))
            except UserError as error:
                raise UserError(str(error).replace("MODEL.TIMM.NAME", "MODEL.ENCODERS")) from error
    # A recogniser stores them in half precision, and must answer as they did before it was saved.
    return [encoder.half().float().requires_grad_(False).eval() for encoder in encoders]
