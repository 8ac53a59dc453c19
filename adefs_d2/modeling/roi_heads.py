"""The classification branch, and the supervision sources that work on regions."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec, roi_align
from detectron2.modeling import ROI_HEADS_REGISTRY, ROIHeads
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn
from torch.nn import functional as F

from adefs_d2.data.batch import Batch, collate, rois_of
from adefs_d2.data.label_space import LabelSpace
from adefs_d2.data.mapper import MappedView, TargetMaker, add_labels
from adefs_d2.data.model_inputs import training_record
from adefs_d2.data.views import View, boxes_in_windows, corners
from adefs_d2.modeling.features import FeatureMaps, Features, choose_levels
from adefs_d2.modeling.losses import WeightedSum, mean_losses
from adefs_d2.modeling.pooling import POOLINGS, Pooling
from adefs_d2.modeling.query_head import NovelClasses
from adefs_d2.modeling.supervision.base import Setup, SourceSet
from adefs_d2.modeling.vocabulary import find_classes


class GivenRegionHeads(ROIHeads):
    """Heads that describe every proposal: there is no background class and no suppression.

    Args:
        levels: the backbone's maps that the heads read, finest first.
        labels: the base classes and their other vocabularies.
        novel: classes to predict in place of the base classes.
    """

    sources: SourceSet  # those that work on regions
    feature_size: int
    grid_side: int | None  # set if embedding reads the map only through RoIAlign of this size
    uses_attributes = False  # whether labelled examples are embedded with their attributes
    # A recogniser's further encoders, from the windows to `encoded`. The weights leave them out.
    encoders: Callable[[Tensor, Features], Tensor] | None = None

    def __init__(
        self,
        *,
        levels: Mapping[str, ShapeSpec],
        labels: LabelSpace,
        novel: NovelClasses | None,
    ) -> None:
        super().__init__(
            num_classes=len(labels.class_ids),
            batch_size_per_image=0,
            positive_fraction=1.0,
            proposal_matcher=None,
            proposal_append_gt=False,
        )
        self.in_features, self.stride = list(levels), next(iter(levels.values())).stride
        self.labels, self.novel = labels, novel

    @classmethod
    def from_config(
        cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec], labels: LabelSpace | None = None
    ) -> dict[str, Any]:
        labels, novel = find_classes(cfg) if labels is None else (labels, None)
        levels = choose_levels(input_shape, cfg.MODEL.ROI_HEADS.IN_FEATURES)
        return {"levels": levels, "labels": labels, "novel": novel}

    @property
    def class_names(self) -> list[str]:
        """What `pred_classes` count."""
        return self.novel.names if self.novel else self.labels.class_names

    def embed(self, features: Features) -> Tensor:
        """(R, feature_size), from the map and the crop boxes alone."""
        raise NotImplementedError

    def embed_support(self, features: Features) -> Tensor | None:
        """The embedding of a labelled example, where that differs from a query's."""
        return None

    def base_logits(self, vectors: Tensor) -> Tensor | None:
        """(R, base classes), if the heads have a classifier of them."""
        return None

    def own_losses(self, features: Features, classes: Tensor) -> dict[str, WeightedSum]:
        """The losses beside those of the sources. It must set `features.regions`."""
        raise NotImplementedError

    def target_makers(self) -> dict[str, TargetMaker]:
        """Inputs that the heads themselves need from the loader."""
        return {}

    def forward(
        self,
        images: ImageList,
        features: Mapping[str, Tensor],
        proposals: list[Instances],
        targets: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        """In training, the proposals and the losses. Otherwise the predictions, and no losses.

        Args:
            proposals: each image's crop boxes, as `proposal_boxes`.
            targets: each image's `gt_boxes`, `gt_classes` and any `gt_masks`, in training.

        Returns:
            A prediction for each proposal, in order, with `pred_boxes`, `pred_classes`, `scores`,
            `pred_probabilities`, `features`, and the fields of the sources that are on.
        """
        if isinstance(features, FeatureMaps):
            shared = features.shared
        else:  # another meta-architecture, such as GeneralizedRCNN, is calling
            shared = self.features_of(features, torch.empty(0, 5))
        shared.rois = rois_of([item.proposal_boxes.tensor for item in proposals])
        if not self.training:
            shared.sizes = [item.image_size for item in proposals]
            shared.windows = images.tensor if self.encoders else None
            fields = self.predict(shared)
            if "mask_boxes" in fields and not isinstance(features, FeatureMaps):
                _fit_masks_to_boxes(fields)
            return _split(fields, proposals), {}

        assert targets is not None
        if isinstance(features, FeatureMaps):  # our mapper has paired proposals and targets
            classes = torch.cat([item.gt_classes for item in targets])
        else:
            batch = self._labelled_batch(proposals, targets).to(shared.maps.device)
            shared.rois, shared.targets, classes = batch.rois, batch.targets, batch.classes
        return proposals, mean_losses(
            self.own_losses(shared, classes) | self.sources.losses(shared)
        )

    def features_of(self, maps: Mapping[str, Tensor], rois: Tensor) -> Features:
        """The levels that these heads read, with (R, 5) regions."""
        finest, *coarser = (maps[name] for name in self.in_features)
        return Features(finest, self.stride, rois, coarser=coarser)

    def predict(self, features: Features) -> dict[str, Any]:
        """Each field of the output, with a row for every region of the batch."""
        features.regions = self.embed(features)
        pooled, boxes = features.vectors.float(), features.rois[:, 1:]
        # A region without a window of its own has no summary.
        summaries = pooled[:, :0] if features.summaries is None else features.summaries.float()
        fields: dict[str, Any] = {"pred_boxes": Boxes(boxes), "proposal_boxes": Boxes(boxes)}
        fields |= {"features": pooled, "summaries": summaries}
        if self.encoders and features.windows is not None:
            fields["encoded"] = self.encoders(features.windows, features)
        if self.novel:
            with torch.autocast(pooled.device.type, enabled=False):
                head = self.novel.head.to(pooled.device)
                fields["pred_probabilities"], fields["familiarity"] = head(
                    pooled, summaries, fields.get("encoded")
                )
        elif (logits := self.base_logits(features.vectors)) is not None:
            fields["pred_probabilities"] = logits.float().softmax(dim=1)
        if "pred_probabilities" in fields:
            fields["scores"], fields["pred_classes"] = fields["pred_probabilities"].max(dim=1)
        return fields | self.sources.predict(features)

    def _labelled_batch(self, proposals: list[Instances], targets: list[Instances]) -> Batch:
        makers, items = self.sources.target_makers() | self.target_makers(), []
        for given, truth in zip(proposals, targets, strict=True):
            seed, (height, width) = int(torch.randint(2**31, ())), truth.image_size
            inputs = {"proposals": given, "instances": truth}
            record = training_record(inputs, self.labels, np.random.default_rng(seed))
            view = View((0, 0, width, height), height, width)
            items.append(MappedView("", view, corners(record["proposal_boxes"])))
            add_labels(items[-1], record, range(len(record["annotations"])), makers, seed)
        return collate(items, 1)


def _split(fields: Mapping[str, Any], proposals: list[Instances]) -> list[Instances]:
    ends = np.cumsum([len(item) for item in proposals]).tolist()
    return [
        Instances(
            item.image_size, **{name: rows[end - len(item) : end] for name, rows in fields.items()}
        )
        for item, end in zip(proposals, ends, strict=True)
    ]


def _fit_masks_to_boxes(fields: dict[str, Any]) -> None:
    """Detectron2 pastes a mask into its `pred_boxes`, but ours are predicted in a wider box."""
    masks, frames = fields["pred_masks"], fields.pop("mask_boxes").tensor
    parts = boxes_in_windows(fields["pred_boxes"].tensor, frames, *masks.shape[2:])
    fields["pred_masks"] = roi_align(masks, list(parts[:, None]), masks.shape[2:], aligned=True)


class CosineClassifier(nn.Linear):
    """Logits are `scale` times the cosine with each class's weights (the paper's Figure 4)."""

    def __init__(self, inputs: int, classes: int, scale: float) -> None:
        super().__init__(inputs, classes, bias=False)
        self.scale = scale

    def forward(self, vectors: Tensor) -> Tensor:
        return self.scale * F.linear(F.normalize(vectors, dim=1), F.normalize(self.weight, dim=1))


@ROI_HEADS_REGISTRY.register()
class DiverseROIHeads(GivenRegionHeads):
    """The paper's heads: one feature for each region, its classifier, and the sources on it."""

    @configurable
    def __init__(
        self, *, pooling: Pooling, classifier: nn.Linear, sources: SourceSet, **common: Any
    ) -> None:
        super().__init__(**common)
        self.pooling, self.classifier, self.sources = pooling, classifier, sources
        self.feature_size, self.grid_side = pooling.size, getattr(pooling, "side", None)

    @classmethod
    def from_config(
        cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec], labels: LabelSpace | None = None
    ) -> dict[str, Any]:
        common, settings = super().from_config(cfg, input_shape, labels), cfg.MODEL.ROI_HEADS
        finest = next(iter(common["levels"].values()))
        pooling = POOLINGS[settings.POOLING](cfg, finest.channels)
        shape = pooling.size, max(len(common["labels"].class_ids), 1)
        if settings.CLASSIFIER == "cosine":
            classifier: nn.Linear = CosineClassifier(*shape, settings.COSINE_SCALE)
        else:
            classifier = nn.Linear(*shape)
        setup = Setup(cfg, common["labels"], finest.channels, finest.stride, pooling.size)
        sources = SourceSet.from_setup(setup, on_regions=True)
        return common | {"pooling": pooling, "classifier": classifier, "sources": sources}

    def embed(self, features: Features) -> Tensor:
        return self.pooling(features)

    def base_logits(self, vectors: Tensor) -> Tensor:
        return self.classifier(vectors)

    def own_losses(self, features: Features, classes: Tensor) -> dict[str, WeightedSum]:
        features.regions = self.embed(features)
        logits = self.base_logits(features.vectors).float()
        return {"cls": WeightedSum.of(F.cross_entropy(logits, classes, reduction="none"))}
