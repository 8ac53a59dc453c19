"""The model: a trunk, heads on its regions, and supervision on its map."""

import hashlib
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, ROI_HEADS_REGISTRY, build_backbone
from torch import Tensor, nn

from adefs_d2 import __version__
from adefs_d2.common.files import cache_folder
from adefs_d2.data.batch import Batch, CachedImage, collate, pad_maps
from adefs_d2.data.datasets import Record, open_benchmark
from adefs_d2.data.feature_cache import FeatureCache, store_entry
from adefs_d2.data.label_space import LabelSpace, make_label_space, training_regions
from adefs_d2.data.mapper import TargetMaker
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.losses import Total, global_means
from adefs_d2.modeling.roi_heads import GivenRegionHeads
from adefs_d2.modeling.supervision.base import Setup, Supervision, build_sources
from adefs_d2.modeling.trunks import Trunk

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@META_ARCH_REGISTRY.register()
class RegionClassifier(nn.Module):
    @configurable
    def __init__(self, *, setup: Setup, backbone: Trunk, roi_heads: GivenRegionHeads) -> None:
        super().__init__()
        self.cfg, self.labels = setup.cfg, setup.labels
        self.backbone, self.roi_heads = backbone, roi_heads
        self.sources = build_sources(setup, on_regions=False)
        self.frozen = self.cfg.MODEL.BACKBONE.FROZEN
        self.backbone.requires_grad_(not self.frozen)
        self.to(self.cfg.MODEL.DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.train()

    @classmethod
    def from_config(cls, cfg: CfgNode, labels: LabelSpace | None = None) -> dict[str, Any]:
        if labels is None:  # as Detectron2's build_model calls it
            benchmark = open_benchmark(cfg)
            labels = make_label_space(benchmark, training_regions(benchmark, cfg))
        trunk = build_backbone(cfg)
        heads = ROI_HEADS_REGISTRY.get(cfg.MODEL.ROI_HEADS.NAME)(cfg, trunk, labels)
        setup = Setup(cfg, labels, trunk.channels, trunk.stride, heads.feature_size)
        return {"setup": setup, "backbone": trunk, "roi_heads": heads}

    @property
    def device(self) -> torch.device:
        return self.backbone.mean.device

    @property
    def all_sources(self) -> dict[str, Supervision]:
        both = [*self.roi_heads.sources.values(), *self.sources.values()]
        return {source.name: source for source in both if isinstance(source, Supervision)}

    def target_makers(self) -> dict[str, TargetMaker]:
        makers = {name: source.weighted_targets for name, source in self.all_sources.items()}
        return {**makers, **self.roi_heads.target_makers()}

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.train(mode and not self.frozen)
        return self

    @property
    def precision(self) -> torch.dtype:
        if self.cfg.MODEL.PRECISION != "auto":
            return PRECISIONS[self.cfg.MODEL.PRECISION]
        if self.device.type != "cuda":
            return torch.float32
        has_bf16 = torch.cuda.get_device_capability(self.device)[0] >= 8
        return torch.bfloat16 if has_bf16 else torch.float16

    def autocast(self) -> AbstractContextManager:
        return torch.autocast(self.device.type, self.precision, self.precision != torch.float32)

    @cached_property
    def cache(self) -> FeatureCache | None:
        """Ask for it only after the weights are loaded: it is named after them."""
        settings = self.cfg.MODEL.BACKBONE
        if not (self.frozen and settings.CACHE):
            return None
        # The printed layers include strides and dilations, which the weights do not show.
        facts = (__version__, self.cfg.MODEL.TIMM.NAME, self.backbone, self.precision)
        digest = hashlib.sha256(repr(facts).encode())
        for tensor in self.backbone.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy())
        folder = Path(settings.CACHE_DIR) if settings.CACHE_DIR else cache_folder() / "features"
        return FeatureCache(folder, digest.hexdigest())

    def trunk(self, images: Tensor) -> Tensor:
        return self.backbone(images)["map"]

    def features(self, batch: Batch, maps: Tensor | None = None) -> Features:
        if maps is None:
            maps = self._cached(batch.cached) if batch.images is None else self.trunk(batch.images)
        return Features(maps, self.backbone.stride, batch.rois, self.trunk)

    def _cached(self, items: list[CachedImage]) -> Tensor:
        maps = []
        for item in items:
            if item.feature_map is None:
                assert item.image is not None
                # Alone, so that an entry does not depend on the batch that first needed it.
                item.feature_map = store_entry(
                    item.entry, self.trunk(item.image.to(self.device))[0]
                )
            maps.append(item.feature_map)
        return pad_maps(maps).to(self.device).float()

    def forward(self, inputs: Batch | Sequence[Record]) -> dict[str, Any]:
        """Weighted losses in training; otherwise a `Total` for each validation metric."""
        multiple = self.backbone.size_divisibility
        batch = (inputs if isinstance(inputs, Batch) else collate(inputs, multiple)).to(self.device)
        with self.autocast():
            features = self.features(batch)
            totals = self.roi_heads(features, batch)
            sources = self.all_sources
            predictions = {
                name: head(features, batch.targets[name]) for name, head in sources.items()
            }
        for name, source in sources.items():
            prediction, targets = predictions[name].float(), batch.targets[name]
            if self.training:
                rows = source.settings.WEIGHT * source.loss(prediction, targets)
                totals[name] = Total.of(rows, targets["weight"])
            else:
                rows = source.score(prediction, targets)
                totals[f"{name}_{source.metric}"] = Total.of(rows, targets["weight"])
        if not self.training:
            return totals
        return {f"loss_{name}": loss for name, loss in global_means(totals).items()}
