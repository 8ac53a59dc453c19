"""From a record to the views that the trunk sees: the one way from an image to its pixels.

A record is a Detectron2 dict with `height`, `width`, and crop boxes under `proposal_boxes` (x, y,
width, height). Its pixels are the first that it has of:

- `image`: an RGB tensor that the caller has already resized, as Detectron2's loaders do;
- `read`: a function from the least scale that is needed to a Pillow image;
- `file_name`.

`annotations`, one for each crop box, are needed only for training and validation.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Self

import numpy as np
import torch
from detectron2.config import CfgNode
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2 import functional as colour

from adefs_d2.common.images import read_benchmark_image
from adefs_d2.common.seeds import generator
from adefs_d2.common.windows import decoding_scale_for
from adefs_d2.data.datasets import Record
from adefs_d2.data.feature_cache import FeatureCache, load_entry
from adefs_d2.data.framing import Framing
from adefs_d2.data.sample import Sample
from adefs_d2.data.views import View, corners

Targets = dict[str, Tensor]
TargetMaker = Callable[[Sample], Targets]


@dataclass
class MappedView:
    """One view of an image, with the regions in it."""

    file_name: str
    view: View
    crop_boxes: Tensor  # (R, 4) corners, in the view's pixels
    image: Tensor | None = None  # (3, H, W) RGB; None if `feature_map` was in the cache
    feature_map: Tensor | None = None
    cache_entry: Path | None = None
    # These come from annotations, and are empty without them.
    classes: Sequence[int] = ()
    regions: Sequence[int] = ()  # positions in the benchmark
    targets: dict[str, Targets] = field(default_factory=dict)


@dataclass(frozen=True)
class RegionMapper:
    """All that is random comes from the `seed` of the call, so any step can be repeated."""

    framing: Framing
    reduced_decoding: bool = True
    colour_jitter: float = 0.0
    max_regions: float = math.inf
    targets: Mapping[str, TargetMaker] = field(default_factory=dict)
    cache: FeatureCache | None = None
    exact: bool = False  # floats, as an exported model computes them, rather than bytes

    @classmethod
    def from_config(cls, cfg: CfgNode, *, training: bool) -> Self:
        """A mapper without targets or a cache. `RegionClassifier.mapper` adds the model's."""
        return cls(
            Framing.from_config(cfg, training=training),
            cfg.INPUT.REDUCED_DECODING,
            cfg.INPUT.COLOR_JITTER if training else 0.0,
            cfg.MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE if training else math.inf,
        )

    def __call__(self, record: Record, seed: int = 0) -> list[MappedView]:
        """One view of the whole image or, with INPUT.VIEW region, one for each crop box."""
        rng, size = generator(seed, "view"), (record["height"], record["width"])
        boxes = corners(torch.as_tensor(record["proposal_boxes"]).float())
        chosen = list(range(len(boxes)))
        if len(chosen) > self.max_regions:
            chosen = sorted(rng.permutation(chosen)[: int(self.max_regions)].tolist())
        if self.framing.by_region:
            views = [(self.framing.region_view(boxes[n], *size, rng), [n]) for n in chosen]
        elif "image" in record:
            views = [(View((0, 0, *size[::-1]), *record["image"].shape[1:]), chosen)]
        else:
            views = [(self.framing.image_view(*size, rng), chosen)]

        read = lru_cache(None)(partial(_read, record))
        mapped = []
        for view, members in views:
            item = MappedView(str(record.get("file_name", "")), view, view.boxes(boxes[members]))
            self._add_pixels(item, size, read, rng)
            if "annotations" in record:
                add_labels(item, record, members, self.targets, seed)
            mapped.append(item)
        return mapped

    def _add_pixels(
        self,
        item: MappedView,
        size: tuple[int, int],
        read: Callable[[float], Image.Image | Tensor],
        rng: np.random.Generator,
    ) -> None:
        if self.cache and not (self.colour_jitter or self.framing.random_crop):
            entry = self.cache.entry(Path(item.file_name), item.view, self.reduced_decoding)
            item.cache_entry, item.feature_map = entry, load_entry(entry)
        if item.feature_map is None:
            image = read(decoding_scale_for(item.view.scale) if self.reduced_decoding else 1.0)
            item.image = item.view.render(image, size, exact=self.exact)
            if self.colour_jitter:
                item.image = _jitter(item.image, self.colour_jitter, rng)


def add_labels(
    item: MappedView,
    record: Record,
    members: Sequence[int],
    makers: Mapping[str, TargetMaker],
    seed: int,
) -> None:
    """Give the view the classes and targets of these of the record's annotations."""
    annotations, used = record["annotations"], set(members)
    regions = [annotations[index] for index in members]
    item.classes = [region["category_id"] for region in regions]
    item.regions = [region["region"] for region in regions]
    tight_boxes = torch.tensor([region["bbox"] for region in regions]).float()
    sample = Sample(
        record,
        item.view,
        regions,
        ignored=record["ignore"] + [a for n, a in enumerate(annotations) if n not in used],
        classes=np.array(item.classes),
        crop_boxes=item.crop_boxes,
        tight_boxes=item.view.boxes(corners(tight_boxes)),
        image=item.image,
        rng=generator(seed),
    )
    # Each source has its own random stream, so adding one changes no other's targets.
    item.targets = {
        name: make(replace(sample, rng=generator(seed, name))) for name, make in makers.items()
    }


def _read(record: Record, scale: float) -> Image.Image | Tensor:
    if "image" in record:
        return record["image"]
    size = record["height"], record["width"]
    if "read" in record:
        return record["read"](scale)
    return read_benchmark_image(Path(record["file_name"]), size, scale)


def _jitter(image: Tensor, strength: float, rng: np.random.Generator) -> Tensor:
    changes = (colour.adjust_brightness, colour.adjust_contrast, colour.adjust_saturation)
    for index in rng.permutation(len(changes)):
        image = changes[index](image, rng.uniform(1 - strength, 1 + strength))
    return image
