"""ROI heads that train on episodes with a metric head, with or without AGAM."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import ROI_HEADS_REGISTRY
from torch import Tensor, nn

from adefs_d2.common.errors import UserError
from adefs_d2.data.batch import Batch, Targets
from adefs_d2.data.label_space import LabelSpace
from adefs_d2.data.mapper import TargetMaker
from adefs_d2.data.sample import Sample
from adefs_d2.modeling.agam import Agam
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.losses import Total
from adefs_d2.modeling.metric_heads import METRIC_HEADS, episode_losses
from adefs_d2.modeling.roi_heads import GivenRegionHeads
from adefs_d2.modeling.supervision.base import Setup, build_sources
from adefs_d2.modeling.trunks import Trunk

SUPPORT_ATTRIBUTES = "support_attributes"


@ROI_HEADS_REGISTRY.register()
class EpisodicROIHeads(GivenRegionHeads):
    """A training batch is ordered by episode, then class, then the shots before the queries."""

    @configurable
    def __init__(
        self,
        *,
        setup: Setup,
        agam: Agam | None,
        metric_head: nn.Module,
        grid_side: int | None,
    ) -> None:
        super().__init__(len(setup.labels.class_ids))
        self.agam, self.metric_head = agam, metric_head
        self.feature_size, self.grid_side = setup.feature_size, grid_side
        self.sources = build_sources(setup, on_regions=True)
        self.episodes, self.settings = setup.cfg.EPISODES, setup.cfg.MODEL.AGAM
        self.attribute_count = len(setup.labels.attribute_names)
        self.uses_attributes = agam is not None and agam.attributes_guided is not None
        # A frozen trunk cannot shrink its features, whose squared distances saturate the softmax.
        is_unscaled = setup.cfg.MODEL.BACKBONE.FROZEN and self.episodes.HEAD == "prototypical"
        self.temperature = self.feature_size**0.5 if is_unscaled else 1.0

    @classmethod
    def from_config(cls, cfg: CfgNode, trunk: Trunk, labels: LabelSpace) -> dict[str, Any]:
        settings, grid_side = cfg.MODEL.AGAM, cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION or None
        padded = -(-cfg.INPUT.REGION.SIZE // trunk.size_divisibility) * trunk.size_divisibility
        side = grid_side or padded // trunk.stride
        attribute_count = len(labels.attribute_names) if settings.USE_ATTRIBUTES else 0
        if settings.ENABLED and settings.USE_ATTRIBUTES and not attribute_count:
            raise UserError(
                "AGAM needs attributes. Build the benchmark with --attributes CSV, or set "
                "MODEL.AGAM.USE_ATTRIBUTES False."
            )
        return {
            "setup": Setup(cfg, labels, trunk.channels, trunk.stride, trunk.channels * side**2),
            "agam": Agam(settings, trunk.channels, attribute_count) if settings.ENABLED else None,
            "metric_head": METRIC_HEADS[cfg.EPISODES.HEAD]((trunk.channels, side, side)),
            "grid_side": grid_side,
        }

    def region_maps(self, features: Features) -> Tensor:
        return features.pool(self.grid_side) if self.grid_side else features.maps

    def embed_maps(self, maps: Tensor) -> Tensor:
        return (self.agam(maps)[0] if self.agam else maps).flatten(1)

    def embed(self, features: Features) -> Tensor:
        return self.embed_maps(self.region_maps(features))

    def embed_support(self, features: Features, batch: Batch) -> Tensor | None:
        if not (self.agam and self.uses_attributes):
            return None
        maps = self.region_maps(features)
        return self._embed_guided(maps, batch.targets[SUPPORT_ATTRIBUTES])[0]

    def _embed_guided(self, maps: Tensor, targets: Targets) -> tuple[Tensor, dict[str, Tensor]]:
        """An example whose class has no attributes takes the self-guided branch."""
        assert self.agam is not None
        guided, losses = self.agam.guided(maps, targets["attributes"])
        known = targets["weight"][:, None] > 0
        return torch.where(known, guided.flatten(1), self.embed_maps(maps)), losses

    def target_makers(self) -> dict[str, TargetMaker]:
        return {SUPPORT_ATTRIBUTES: self._attributes} if self.uses_attributes else {}

    def _attributes(self, sample: Sample) -> Targets:
        values, known = map(torch.from_numpy, sample.attributes(self.attribute_count))
        return {"attributes": values.float(), "weight": known.float()}

    def forward(self, features: Features, batch: Batch) -> dict[str, Total]:
        maps = self.region_maps(features)
        features.regions = self.embed_maps(maps)
        if not self.training:
            return {}  # episodes are scored from embeddings, by the few-shot package
        ways, shots = self.episodes.WAYS, self.episodes.SHOTS
        layout = (-1, ways, shots + self.episodes.QUERIES)

        def of_support(rows: Tensor) -> Tensor:
            return rows.unflatten(0, layout)[:, :, :shots].flatten(0, 2)

        support, totals = of_support(features.vectors), {}
        if self.uses_attributes:
            given = {
                key: of_support(rows) for key, rows in batch.targets[SUPPORT_ATTRIBUTES].items()
            }
            support, alignment = self._embed_guided(of_support(maps), given)
            for name, losses in alignment.items():
                weight = self.settings[f"{name.upper()}_WEIGHT"]
                totals[f"{name}_alignment"] = Total.of(weight * losses, given["weight"])
        query = features.vectors.unflatten(0, layout)[:, :, shots:]
        support = support.unflatten(0, (-1, ways, shots))
        losses = episode_losses(self.metric_head, support, query, self.temperature)
        return {"metric": Total.of(losses), **totals}
