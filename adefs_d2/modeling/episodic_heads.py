"""ROI heads that train on episodes with a metric head, with or without AGAM."""

from collections.abc import Mapping
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, ROI_HEADS_REGISTRY
from torch import Tensor, nn

from adefs_d2.common.errors import UserError
from adefs_d2.data.label_space import LabelSpace
from adefs_d2.data.mapper import TargetMaker, Targets
from adefs_d2.data.sample import Sample
from adefs_d2.modeling.agam import Agam
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.losses import WeightedSum
from adefs_d2.modeling.metric_heads import METRIC_HEADS, episode_losses
from adefs_d2.modeling.roi_heads import GivenRegionHeads
from adefs_d2.modeling.supervision.base import Setup, SourceSet

SUPPORT_ATTRIBUTES = "support_attributes"


@ROI_HEADS_REGISTRY.register()
class EpisodicROIHeads(GivenRegionHeads):
    """Heads whose loss classifies each episode's queries by its support examples.

    A training batch is ordered by episode, then class, then the shots before the queries. There is
    no classifier of the base classes, so only a fine-tuned model predicts classes.

    Args:
        episode: the ways, shots and queries of a training episode.
        grid_side: of RoIAlign, or None for the whole map of a region's window.
        alignment_weights: by step of AGAM.
        temperature: divides the metric head's scores in training.
    """

    @configurable
    def __init__(
        self,
        *,
        agam: Agam | None,
        metric_head: nn.Module,
        sources: SourceSet,
        episode: tuple[int, int, int],
        feature_size: int,
        grid_side: int | None,
        alignment_weights: Mapping[str, float],
        temperature: float,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.agam, self.metric_head, self.sources = agam, metric_head, sources
        self.feature_size, self.grid_side, self.episode = feature_size, grid_side, episode
        self.alignment_weights, self.temperature = alignment_weights, temperature
        self.uses_attributes = agam is not None and agam.attributes_guided is not None

    @classmethod
    def from_config(
        cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec], labels: LabelSpace | None = None
    ) -> dict[str, Any]:
        common = super().from_config(cfg, input_shape, labels)
        settings, episodes, labels = cfg.MODEL.AGAM, cfg.EPISODES, common["labels"]
        finest = next(iter(common["levels"].values()))
        channels, grid_side = finest.channels, cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION or None
        side = grid_side or _window_cells(cfg, finest.stride)
        size = channels * side**2
        attribute_count = len(labels.attribute_names) if settings.USE_ATTRIBUTES else 0
        if settings.ENABLED and settings.USE_ATTRIBUTES and not attribute_count:
            raise UserError(
                "AGAM needs attributes. Build the benchmark with --attributes CSV, or set "
                "MODEL.AGAM.USE_ATTRIBUTES False."
            )
        # A frozen trunk cannot shrink its features, whose squared distances saturate the softmax.
        is_unscaled = cfg.MODEL.BACKBONE.FROZEN and episodes.HEAD == "prototypical"
        setup = Setup(cfg, labels, channels, finest.stride, size)
        return common | {
            "agam": Agam(settings, channels, attribute_count) if settings.ENABLED else None,
            "metric_head": METRIC_HEADS[episodes.HEAD]((channels, side, side)),
            "sources": SourceSet.from_setup(setup, on_regions=True),
            "episode": (episodes.WAYS, episodes.SHOTS, episodes.QUERIES),
            "feature_size": size,
            "grid_side": grid_side,
            "alignment_weights": {
                "channel": settings.CHANNEL_WEIGHT,
                "spatial": settings.SPATIAL_WEIGHT,
            },
            "temperature": size**0.5 if is_unscaled else 1.0,
        }

    def region_maps(self, features: Features) -> Tensor:
        """(R, C, side, side), before any attention."""
        return features.pool(self.grid_side) if self.grid_side else features.maps

    def embed_maps(self, maps: Tensor) -> Tensor:
        """The embedding of a query."""
        return (self.agam(maps)[0] if self.agam else maps).flatten(1)

    def embed(self, features: Features) -> Tensor:
        return self.embed_maps(self.region_maps(features))

    def embed_support(self, features: Features) -> Tensor | None:
        if not self.uses_attributes:
            return None
        maps = self.region_maps(features)
        return self._embed_guided(maps, features.targets[SUPPORT_ATTRIBUTES])[0]

    def embed_with_attributes(
        self, maps: Tensor, attributes: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The embedding of support examples, and each (N,) alignment loss.

        Another use of attributes is a subclass that writes this and sets `uses_attributes`.
        """
        assert self.agam is not None
        guided, losses = self.agam.guided(maps, attributes)
        return guided.flatten(1), losses

    def _embed_guided(self, maps: Tensor, targets: Targets) -> tuple[Tensor, dict[str, Tensor]]:
        """An example whose class has no attributes is embedded as a query is."""
        guided, losses = self.embed_with_attributes(maps, targets["attributes"])
        return torch.where(targets["weight"][:, None] > 0, guided, self.embed_maps(maps)), losses

    def target_makers(self) -> dict[str, TargetMaker]:
        return {SUPPORT_ATTRIBUTES: self._attributes} if self.uses_attributes else {}

    def _attributes(self, sample: Sample) -> Targets:
        values, known = map(torch.from_numpy, sample.attributes(len(self.labels.attribute_names)))
        return {"attributes": values.float(), "weight": known.float()}

    def own_losses(self, features: Features, classes: Tensor) -> dict[str, WeightedSum]:
        maps = self.region_maps(features)
        features.regions = self.embed_maps(maps)
        ways, shots, queries = self.episode
        layout = (-1, ways, shots + queries)
        if len(classes) % (ways * (shots + queries)):
            raise UserError("EpisodicROIHeads need batches of episodes, which `adefs train` draws.")

        def of_support(rows: Tensor) -> Tensor:
            return rows.unflatten(0, layout)[:, :, :shots].flatten(0, 2)

        support, totals = of_support(features.vectors), {}
        if self.uses_attributes:
            given = {
                key: of_support(rows) for key, rows in features.targets[SUPPORT_ATTRIBUTES].items()
            }
            support, alignment = self._embed_guided(of_support(maps), given)
            for name, losses in alignment.items():
                weight = self.alignment_weights[name]
                totals[f"{name}_alignment"] = WeightedSum.of(weight * losses, given["weight"])
        query = features.vectors.unflatten(0, layout)[:, :, shots:]
        support = support.unflatten(0, (-1, ways, shots))
        losses = episode_losses(self.metric_head, support, query, self.temperature)
        return {"metric": WeightedSum.of(losses), **totals}


def _window_cells(cfg: CfgNode, stride: int) -> int:
    """The side of a window's map. A last, partial cell exists unless the trunk drops it."""
    rounds_down = getattr(BACKBONE_REGISTRY.get(cfg.MODEL.BACKBONE.NAME), "rounds_down", False)
    return (cfg.INPUT.REGION.SIZE + (0 if rounds_down else stride - 1)) // stride
