"""From a Detectron2 dict to the model's input."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torchvision.transforms.v2 import functional as colour

from adefs_d2.common.seeds import generator
from adefs_d2.data.datasets import Record
from adefs_d2.data.feature_cache import FeatureCache, load_entry
from adefs_d2.data.sample import Sample
from adefs_d2.data.views import View, corners, random_window, region_windows, resized_shape

TargetMaker = Callable[[Sample], Mapping[str, Tensor]]


class RegionMapper:
    """All that is random comes from the `seed` of the call, so any step can be repeated."""

    def __init__(
        self,
        cfg: CfgNode,
        *,
        training: bool,
        targets: Mapping[str, TargetMaker] | None = None,
        cache: FeatureCache | None = None,
    ) -> None:
        self.settings, self.training = cfg.INPUT, training
        self.targets = targets or {}
        self.max_regions = cfg.MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE
        varies = training and (cfg.INPUT.COLOR_JITTER or cfg.INPUT.REGION.RANDOM_CROP)
        self.cache = None if varies else cache

    def __call__(self, record: Record, seed: int = 0) -> Record:
        rng, path = generator(seed, "view"), Path(record["file_name"])
        annotations = record["annotations"]
        chosen = np.arange(len(annotations))
        if self.training and len(chosen) > self.max_regions:
            chosen = np.sort(rng.permutation(chosen)[: self.max_regions])
        regions = [annotations[index] for index in chosen]
        crop_boxes = corners(torch.from_numpy(record["proposal_boxes"][chosen]))
        view = self._view(record, crop_boxes, rng)

        entry = self.cache and self.cache.entry(path, view, self.settings.REDUCED_DECODING)
        feature_map = load_entry(entry) if entry else None
        image = None
        if feature_map is None:
            size = record["height"], record["width"]
            image = view.read(path, size, reduced=self.settings.REDUCED_DECODING)
            if self.training and self.settings.COLOR_JITTER:
                image = _jitter(image, self.settings.COLOR_JITTER, rng)

        unused = np.setdiff1d(np.arange(len(annotations)), chosen)
        sample = Sample(
            record,
            view,
            regions,
            ignored=record["ignore"] + [annotations[index] for index in unused],
            classes=np.array([region["category_id"] for region in regions]),
            crop_boxes=view.boxes(crop_boxes),
            tight_boxes=view.boxes(corners(torch.tensor([r["bbox"] for r in regions]).float())),
            image=image,
            rng=rng,
        )
        return {
            "file_name": record["file_name"],
            "image": image,
            "feature_map": feature_map,
            "cache_entry": entry,
            "proposals": Instances(
                (view.height, view.width),
                proposal_boxes=Boxes(sample.crop_boxes),
                gt_classes=torch.from_numpy(sample.classes),
                regions=torch.tensor([region["region"] for region in regions]),
            ),
            # Each source has its own random stream, so adding one changes no other's targets.
            "targets": {
                name: make(replace(sample, rng=generator(seed, name)))
                for name, make in self.targets.items()
            },
        }

    def _view(self, record: Record, crop_boxes: Tensor, rng: np.random.Generator) -> View:
        settings, height, width = self.settings, record["height"], record["width"]
        flips = self.training and settings.RANDOM_FLIP == "horizontal"
        mirrored = flips and bool(rng.random() < 0.5)
        if settings.VIEW == "region":
            if self.training and settings.REGION.RANDOM_CROP:
                window = random_window(crop_boxes[0], rng)
            else:
                image_size = torch.tensor([width, height]).float()
                window = region_windows(crop_boxes, image_size, settings.REGION)[0]
            x0, y0, x1, y1 = window.tolist()
            inside = (x0, y0, min(x1, width), min(y1, height))
            return View(inside, settings.REGION.SIZE, settings.REGION.SIZE, mirrored, is_crop=True)
        sides = settings.MIN_SIZE_TEST, settings.MAX_SIZE_TEST
        if self.training:
            sides = int(rng.choice(settings.MIN_SIZE_TRAIN)), settings.MAX_SIZE_TRAIN
        shape = resized_shape(height, width, *sides, settings.ENLARGE)
        return View((0, 0, width, height), *shape, mirrored)


def _jitter(image: Tensor, strength: float, rng: np.random.Generator) -> Tensor:
    changes = (colour.adjust_brightness, colour.adjust_contrast, colour.adjust_saturation)
    for index in rng.permutation(len(changes)):
        image = changes[index](image, rng.uniform(1 - strength, 1 + strength))
    return image
