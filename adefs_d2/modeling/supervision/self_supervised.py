"""What rotation and patch location share: they pass images of their own through the trunk."""

from adefs_d2.modeling.supervision.base import Setup, Supervision


class SelfSupervised(Supervision):
    """`side` is that of its own images, in pixels."""

    level = "image"

    def __init__(self, setup: Setup, share_of_short_side: float) -> None:
        super().__init__(setup)
        cfg = setup.cfg
        self.require(not cfg.MODEL.BACKBONE.FROZEN, "a trunk that trains (MODEL.BACKBONE.FROZEN)")
        self.require(cfg.INPUT.VIEW == "image", "whole images (INPUT.VIEW)")
        cells = round(share_of_short_side * min(cfg.INPUT.MIN_SIZE_TRAIN) / setup.stride)
        self.side = max(cells, 2) * setup.stride
