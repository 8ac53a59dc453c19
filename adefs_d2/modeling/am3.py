"""AM3, the adaptive modality mixture mechanism (Xing et al., NeurIPS 2019), on attributes."""

from collections.abc import Mapping
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from torch import Tensor, nn

from adefs_d2.common.errors import UserError
from adefs_d2.data.label_space import LabelSpace
from adefs_d2.modeling.episodic_heads import EpisodicROIHeads


@ROI_HEADS_REGISTRY.register()
class AM3ROIHeads(EpisodicROIHeads):
    """A class's prototype is `l * p + (1 - l) * g(a)`, with `l = sigmoid(h(g(a)))`.

    `p` is the mean support embedding, and `a` the class's attributes. Each support example is
    mixed before the mean is taken, which gives the same prototype, and also serves images that
    have attributes of their own.

    Args:
        width: of the hidden layer of `g` and of `h`.
        dropout: the share of those layers' units that training drops.
    """

    @configurable
    def __init__(self, *, width: int, dropout: float, **episodic: Any) -> None:
        super().__init__(**episodic)
        self.uses_attributes = True

        def network(inputs: int, outputs: int) -> nn.Module:
            hidden = nn.Linear(inputs, width), nn.ReLU(), nn.Dropout(dropout)
            return nn.Sequential(*hidden, nn.Linear(width, outputs))

        self.embed_attributes = network(len(self.labels.attribute_names), self.feature_size)  # g
        self.weigh_image = network(self.feature_size, 1)  # h

    @classmethod
    def from_config(
        cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec], labels: LabelSpace | None = None
    ) -> dict[str, Any]:
        if cfg.MODEL.AGAM.ENABLED:
            raise UserError("AM3ROIHeads take the place of AGAM. Set MODEL.AGAM.ENABLED False.")
        episodic = super().from_config(cfg, input_shape, labels)
        if not episodic["labels"].attribute_names:
            raise UserError("AM3 needs attributes. Build the benchmark with --attributes CSV.")
        return episodic | {"width": cfg.MODEL.AM3.WIDTH, "dropout": cfg.MODEL.AM3.DROPOUT}

    def embed_with_attributes(
        self, maps: Tensor, attributes: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        described = self.embed_attributes(attributes)
        image_share = torch.sigmoid(self.weigh_image(described))
        return image_share * self.embed_maps(maps) + (1 - image_share) * described, {}
