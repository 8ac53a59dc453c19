"""The model: a backbone, heads on its regions, and supervision on its map."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import (
    META_ARCH_REGISTRY,
    ROI_HEADS_REGISTRY,
    Backbone,
    build_backbone,
    build_proposal_generator,
)
from detectron2.structures import Boxes, ImageList, Instances
from PIL import Image
from torch import Tensor, nn

from adefs_d2.common.errors import UserError
from adefs_d2.data.batch import Batch, collate
from adefs_d2.data.datasets import Record
from adefs_d2.data.feature_cache import FeatureCache
from adefs_d2.data.label_space import LabelSpace
from adefs_d2.data.mapper import RegionMapper, TargetMaker
from adefs_d2.data.model_inputs import inference_record, training_record
from adefs_d2.data.stream import process_records
from adefs_d2.data.views import origins_and_sides
from adefs_d2.modeling.cached_maps import cache_of, cache_place_of, cached_maps
from adefs_d2.modeling.features import FeatureMaps
from adefs_d2.modeling.finding.photo import Photo
from adefs_d2.modeling.finding.proposals import SegmentProposals
from adefs_d2.modeling.frozen import gpu_precision, release_memory
from adefs_d2.modeling.losses import mean_losses
from adefs_d2.modeling.postprocessing import CellMap, Output, at_full_size, join_views, rescaled
from adefs_d2.modeling.roi_heads import GivenRegionHeads
from adefs_d2.modeling.supervision.base import Setup, SourceSet, Supervision
from adefs_d2.modeling.trunks import Trunk
from adefs_d2.modeling.trunks.base import keeping_statistics
from adefs_d2.modeling.trunks.stock import Normaliser, probe_backbone
from adefs_d2.modeling.vocabulary import LABELS_KEY, as_stored

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
CROWDING_PIXELS = 60e6  # decoded beside the compiled networks, more could take `find` past 2 GB
WINDOWS_AT_ONCE = {"cpu": 8, "cuda": 64}


@META_ARCH_REGISTRY.register()
class RegionClassifier(nn.Module):
    """Classifies given regions, and says what each supervision source knows about them.

    It takes Detectron2's list of dicts: `image` in INPUT.FORMAT, optional `height`, `width` and
    `proposals`, and in training `instances`. With no proposals, the regions come from
    MODEL.PROPOSAL_GENERATOR.NAME if that is one of ours, and are otherwise the whole image.

    In training it returns the losses. Otherwise it returns a dict for each image, at `height` x
    `width`: `instances`; `sem_seg` and `scene` if those heads are on; and `names`, which lists
    what each field counts.
    """

    @configurable
    def __init__(
        self,
        *,
        backbone: Backbone,
        roi_heads: GivenRegionHeads,
        sources: SourceSet,
        normaliser: nn.Module,
        train_mapper: RegionMapper,
        test_mapper: RegionMapper,
        input_format: str = "RGB",
        device: str = "cpu",
        precision: str = "auto",
        frozen: bool = False,
        cache_place: tuple[str, float] | None = None,
        proposal_generator: SegmentProposals | None = None,
        max_detections: int = 100,
    ) -> None:
        """
        Args:
            max_detections: the most of a proposal generator's finds that `forward` returns.
            sources: the supervision sources that work on the map, not on regions.
            normaliser: from RGB in 0 to 255 to the backbone's input.
            frozen: whether the backbone stays as it is.
            cache_place: the folder of a frozen backbone's cached maps, and its limit in bytes.
        """
        super().__init__()
        self.backbone, self.roi_heads, self.sources = backbone, roi_heads, sources
        self.normaliser, self.input_format = normaliser, input_format
        self.train_mapper, self.test_mapper = train_mapper, test_mapper
        self.precision_name, self.frozen, self.cache_place = precision, frozen, cache_place
        self.proposal_generator, self.max_detections = proposal_generator, max_detections
        if frozen:
            backbone.requires_grad_(False)
        self.register_state_dict_post_hook(_store_labels)
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.train()

    @classmethod
    def from_config(cls, cfg: CfgNode, labels: LabelSpace | None = None) -> dict[str, Any]:
        """Without `labels`, as Detectron2's `build_model` calls it, `find_classes` gives them."""
        cfg, labels, novel = as_stored(cfg) if labels is None else (cfg, labels, None)
        backbone, settings = build_backbone(cfg), cfg.MODEL.BACKBONE
        shapes = backbone.output_shape()
        heads = ROI_HEADS_REGISTRY.get(cfg.MODEL.ROI_HEADS.NAME)(cfg, shapes, labels)
        heads.novel = novel
        probe_backbone(cfg, backbone, heads.in_features)
        finest = shapes[heads.in_features[0]]
        setup = Setup(cfg, heads.labels, finest.channels, finest.stride, heads.feature_size)
        caches = settings.FROZEN and isinstance(backbone, Trunk)
        proposes = cfg.MODEL.PROPOSAL_GENERATOR.NAME != "RPN"  # Detectron2's default
        return {
            "proposal_generator": build_proposal_generator(cfg, shapes) if proposes else None,
            "max_detections": cfg.TEST.DETECTIONS_PER_IMAGE,
            "backbone": backbone,
            "roi_heads": heads,
            "sources": SourceSet.from_setup(setup, on_regions=False),
            "normaliser": nn.Identity() if isinstance(backbone, Trunk) else Normaliser(cfg),
            "train_mapper": RegionMapper.from_config(cfg, training=True),
            "test_mapper": RegionMapper.from_config(cfg, training=False),
            "input_format": cfg.INPUT.FORMAT,
            "device": cfg.MODEL.DEVICE,
            "precision": cfg.MODEL.PRECISION,
            "frozen": settings.FROZEN,
            "cache_place": cache_place_of(cfg) if caches else None,
        }

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def labels(self) -> LabelSpace:
        """The base classes, and the vocabularies of the other heads."""
        return self.roi_heads.labels

    @property
    def size_divisibility(self) -> int:
        """Images are padded to a multiple of this many pixels."""
        return max(1, self.backbone.size_divisibility)

    @property
    def all_sources(self) -> dict[str, Supervision]:
        return self.roi_heads.sources.by_name() | self.sources.by_name()

    @property
    def names(self) -> dict[str, Any]:
        """By output field, the names of what it counts or of its columns."""
        names = {"pred_classes": self.roi_heads.class_names}
        for source in self.all_sources.values():
            names |= source.names
        return names

    @property
    def precision(self) -> torch.dtype:
        if self.precision_name != "auto":
            return PRECISIONS[self.precision_name]
        return gpu_precision(self.device) if self.device.type == "cuda" else torch.float32

    def autocast(self) -> AbstractContextManager:
        """The context in which the model computes at MODEL.PRECISION."""
        return torch.autocast(self.device.type, self.precision, self.precision != torch.float32)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.train(mode and not self.frozen)
        return self

    def target_makers(self) -> dict[str, TargetMaker]:
        """For a mapper: what makes the targets of every head."""
        heads = self.roi_heads
        return heads.sources.target_makers() | self.sources.target_makers() | heads.target_makers()

    def mapper(self, *, training: bool, targets: Mapping[str, TargetMaker]) -> RegionMapper:
        """The mapper for a dataset's records, which uses the feature cache if there is one."""
        mapper = self.train_mapper if training else self.test_mapper
        return replace(mapper, targets=targets, cache=self.cache)

    @cached_property
    def cache(self) -> FeatureCache | None:
        """Ask for it only after the weights are loaded: it is named after them."""
        return self.cache_place and cache_of(self.backbone, self.precision, self.cache_place)

    def forward(self, inputs: Sequence[Record] | Batch) -> dict[str, Tensor] | list[Output]:
        """Our loaders give a `Batch` in place of the dicts. Its outputs are those of its views."""
        if self.training and isinstance(inputs, Batch):
            with self.autocast():
                return self._losses(inputs)
        if isinstance(inputs, Batch):
            return [at_full_size(output) for output in self._describe_views(inputs)]
        if self.training:  # the caller's autocast applies, since only it can scale fp16 losses
            return self._losses(self._training_batch(inputs))
        records = [inference_record(item, self._rgb(item["image"])) for item in inputs]
        if self.proposal_generator and not any("proposal_boxes" in item for item in records):
            return [self._detections(record, self.proposal_generator) for record in records]
        outputs = []
        for _, output in self.describe(records):
            if isinstance(output, UserError):
                raise output
            outputs.append(at_full_size(output))
        return outputs

    def describe(self, records: Iterable[Record]) -> Iterator[tuple[Record, Output | UserError]]:
        """Each record (see `data.mapper`) with its output, or with why it could not be read.

        Any number of records take bounded memory. Masks and maps stay small until `at_full_size`.
        """
        mapper = replace(self.test_mapper, exact=True)
        # The heads on the map need a view of the whole image, which regions' windows are not.
        needs_whole = mapper.framing.by_region and len(self.sources) > 0

        def with_boxes(record: Record) -> Record:
            whole = torch.tensor([[0.0, 0, record["width"], record["height"]]])
            boxes = torch.as_tensor(record.get("proposal_boxes", whole)).float().reshape(-1, 4)
            padded = torch.cat([boxes, whole]) if needs_whole or not len(boxes) else boxes
            return record | {"proposal_boxes": padded, "given": (record, len(boxes))}

        sizes = WINDOWS_AT_ONCE[self.device.type], self.size_divisibility
        for done in process_records(map(with_boxes, records), mapper, self._describe_views, *sizes):
            record, count = done.record["given"]
            size = record["height"], record["width"]
            yield record, done.error or join_views(done.results, done.views, size, count)

    def find(self, record: Record, generator: SegmentProposals) -> Output:
        """The output for the objects that `generator` proposes, best first, with small masks.

        The record needs `image`, or else `read`, `height` and `width`. The output is in the pixels
        that those give.
        """
        source: Record
        if "image" in record:
            photo, source = Photo.of(record["image"]), {"image": record["image"]}
        else:
            size = record["height"], record["width"]

            def read(scale: float) -> Image.Image:
                if math.prod(size) > CROWDING_PIXELS:
                    release_memory(self, generator.encoders)
                return record["read"](scale)

            photo = Photo(size, read)
            source = {"read": photo.read}
        with torch.no_grad():
            proposals = generator.propose(photo)
            boxes = proposals.proposal_boxes.tensor[: generator.worth_describing(proposals)]
            source |= {"height": photo.size[0], "width": photo.size[1]}
            _, output = next(self.describe([source | {"proposal_boxes": origins_and_sides(boxes)}]))
            if isinstance(output, UserError):
                raise output
            return output | {"instances": generator.finds(proposals, output["instances"])}

    def _detections(self, record: Record, generator: SegmentProposals) -> Output:
        output = self.find(record, generator)
        best = output["instances"][: self.max_detections]
        return at_full_size(
            output | {"instances": rescaled(best, record["height"], record["width"])}
        )

    def trunk(self, images: Tensor) -> Tensor:
        """The finest map that the heads read, of (N, 3, H, W) RGB images in 0 to 255."""
        return self.backbone(self.normaliser(images))[self.roi_heads.in_features[0]]

    def feature_maps(self, batch: Batch) -> FeatureMaps:
        """The backbone's maps of a batch that is on the model's device."""
        summaries, finest = None, self.roi_heads.in_features[0]
        if batch.images is None:
            assert self.cache is not None
            maps = {finest: cached_maps(batch.cached, self.cache, self.trunk, self.device)}
        elif self.test_mapper.framing.by_region and not self.training:
            maps, summaries = self.maps_and_summaries(batch.images)
        else:
            maps = self.backbone(self.normaliser(batch.images))
        features = self.roi_heads.features_of(maps, batch.rois)
        features.trunk, features.summaries = self._trunk_of_own_images, summaries
        features.sizes, features.targets = batch.sizes, batch.targets
        return FeatureMaps(maps, features)

    def maps_and_summaries(self, images: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """The maps, and (N, channels) for each whole image: a ViT's class token, or the mean."""
        if isinstance(self.backbone, Trunk):
            return self.backbone.maps_and_summaries(images)
        maps = self.backbone(self.normaliser(images))
        return maps, maps[self.roi_heads.in_features[-1]].mean(dim=(2, 3))

    def _trunk_of_own_images(self, images: Tensor) -> Tensor:
        with keeping_statistics(self.backbone):
            return self.trunk(images)

    def _run_heads(self, batch: Batch) -> tuple[FeatureMaps, list[Instances], dict[str, Tensor]]:
        batch = batch.to(self.device)
        maps = self.feature_maps(batch)
        boxes = zip(batch.sizes, batch.rois[:, 1:].split(batch.counts), strict=True)
        proposals = [Instances(size, proposal_boxes=Boxes(own)) for size, own in boxes]
        targets = None
        if self.training:
            classes = zip(batch.sizes, batch.classes.split(batch.counts), strict=True)
            targets = [Instances(size, gt_classes=own) for size, own in classes]
        return maps, *self.roi_heads(ImageList(batch.images, batch.sizes), maps, proposals, targets)

    def _losses(self, batch: Batch) -> dict[str, Tensor]:
        maps, _, losses = self._run_heads(batch)
        return losses | mean_losses(self.sources.losses(maps.shared))

    def _describe_views(self, batch: Batch) -> list[Output]:
        with torch.no_grad(), self.autocast():
            maps, instances, _ = self._run_heads(batch)
            fields, names, stride = (
                self.sources.predict(maps.shared),
                self.names,
                maps.shared.stride,
            )
            outputs = [{"instances": own, "names": names} for own in instances]
            for field, rows in fields.items():
                for output, row, (height, width) in zip(outputs, rows, batch.sizes, strict=True):
                    is_map = isinstance(row, Tensor) and row.ndim == 3
                    output[field] = (
                        CellMap(row, (height / stride, width / stride)) if is_map else row
                    )
            for source in self.all_sources.values():
                source.add_scores(maps.shared, outputs)
        return outputs

    def _rgb(self, image: Tensor) -> Tensor:
        if image.ndim != 3 or len(image) != 3:
            raise UserError(f"An input's image must be (3, H, W), not {tuple(image.shape)}.")
        return image.cpu().flip(0) if self.input_format == "BGR" else image.cpu()

    def _training_batch(self, inputs: Sequence[Record]) -> Batch:
        mapper, views = replace(self.train_mapper, targets=self.target_makers()), []
        for item in inputs:
            seed = int(torch.randint(2**31, ()))
            record = training_record(item, self.labels, np.random.default_rng(seed))
            if record["annotations"]:
                views += mapper(record | {"image": self._rgb(item["image"])}, seed)
        if not views:
            raise UserError("No image of the batch has instances. Filter out such images.")
        return collate(views, self.size_divisibility)


def _store_labels(model: RegionClassifier, _state: object, _prefix: str, metadata: dict) -> None:
    """So that a file which Detectron2's own checkpointer writes opens without the dataset."""
    metadata[LABELS_KEY] = msgspec.to_builtins(model.labels)
