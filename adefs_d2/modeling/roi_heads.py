"""The classification branch, and the supervision sources that work on regions."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import ROI_HEADS_REGISTRY, ROIHeads
from torch import Tensor, nn
from torch.nn import functional as F

from adefs_d2.data.batch import Batch
from adefs_d2.data.label_space import LabelSpace
from adefs_d2.data.mapper import TargetMaker
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.losses import Total
from adefs_d2.modeling.pooling import POOLINGS, Pooling
from adefs_d2.modeling.supervision.base import Setup, build_sources
from adefs_d2.modeling.trunks import Trunk


class GivenRegionHeads(ROIHeads):
    """Heads whose proposals are the labelled crop boxes: nothing is matched or sampled here."""

    sources: nn.ModuleDict
    feature_size: int
    grid_side: int | None  # set if embedding reads the map only through RoIAlign of this size

    def __init__(self, num_classes: int) -> None:
        super().__init__(
            num_classes=num_classes,
            batch_size_per_image=0,
            positive_fraction=1.0,
            proposal_matcher=None,
            proposal_append_gt=False,
        )

    def embed(self, features: Features) -> Tensor:
        """(R, feature_size), from the map and the crop boxes alone."""
        raise NotImplementedError

    def embed_support(self, features: Features, batch: Batch) -> Tensor | None:
        """The embedding of a labelled example, where that differs from a query's."""
        return None

    def target_makers(self) -> dict[str, TargetMaker]:
        """Inputs that the heads themselves need from the loader."""
        return {}

    def forward(self, features: Features, batch: Batch) -> dict[str, Total]:
        """The heads' own weighted losses in training, and their scores otherwise."""
        raise NotImplementedError


class CosineClassifier(nn.Linear):
    def __init__(self, inputs: int, classes: int, scale: float) -> None:
        super().__init__(inputs, classes, bias=False)
        self.scale = scale

    def forward(self, vectors: Tensor) -> Tensor:
        return self.scale * F.linear(F.normalize(vectors, dim=1), F.normalize(self.weight, dim=1))


@ROI_HEADS_REGISTRY.register()
class DiverseROIHeads(GivenRegionHeads):
    @configurable
    def __init__(self, *, pooling: Pooling, classifier: nn.Linear, sources: nn.ModuleDict) -> None:
        super().__init__(classifier.out_features)
        self.pooling, self.classifier, self.sources = pooling, classifier, sources
        self.feature_size, self.grid_side = pooling.size, getattr(pooling, "side", None)

    @classmethod
    def from_config(cls, cfg: CfgNode, trunk: Trunk, labels: LabelSpace) -> dict[str, Any]:
        settings = cfg.MODEL.ROI_HEADS
        pooling = POOLINGS[settings.POOLING](cfg, trunk.channels)
        shape = pooling.size, max(len(labels.class_ids), 1)
        cosine = settings.CLASSIFIER == "cosine"
        setup = Setup(cfg, labels, trunk.channels, trunk.stride, pooling.size)
        return {
            "pooling": pooling,
            "classifier": CosineClassifier(*shape, settings.COSINE_SCALE)
            if cosine
            else nn.Linear(*shape),
            "sources": build_sources(setup, on_regions=True),
        }

    def embed(self, features: Features) -> Tensor:
        return self.pooling(features)

    def forward(self, features: Features, batch: Batch) -> dict[str, Total]:
        features.regions = self.embed(features)
        logits = self.classifier(features.vectors).float()
        if self.training:
            return {"cls": Total.of(F.cross_entropy(logits, batch.classes, reduction="none"))}
        hits = top_hits(logits, batch.classes)
        return {"top1": Total.of(hits[:, 0]), "top5": Total.of(hits.any(dim=1))}


def top_hits(scores: Tensor, labels: Tensor) -> Tensor:
    """For the five best classes of each row, best first, whether that is the right one."""
    return torch.topk(scores, min(5, scores.shape[-1]), dim=-1).indices == labels[..., None]
