"""A benchmark's regions as Detectron2 dicts."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from detectron2.structures import BoxMode
from torch.utils.data import Dataset

from adefs_d2.benchmark import schema
from adefs_d2.benchmark.folder import Benchmark

Record = dict[str, Any]


class RegionDataset(Dataset):
    """Detectron2 dicts for some of a benchmark's regions, each made when it is asked for.

    A dict is an image with its chosen regions or, with `one_region_each`, a single region. The
    image's other regions appear only under `ignore`, as masks without a class.
    `category_id` is a position in `class_ids`.
    """

    def __init__(
        self,
        benchmark: Benchmark,
        regions: np.ndarray,
        class_ids: list[int] | None = None,
        *,
        one_region_each: bool = False,
    ) -> None:
        self.benchmark = benchmark
        rows = benchmark.regions[regions]
        order = np.argsort(rows["image"], kind="stable")
        self.regions = regions[order]
        self.class_ids = class_ids or [
            benchmark.categories[position].id for position in np.unique(rows["category"])
        ]
        self._labels = {class_id: label for label, class_id in enumerate(self.class_ids)}
        self._attributes = {item.id: item.attributes for item in benchmark.categories}
        owners = np.arange(len(rows)) if one_region_each else rows["image"][order]
        self._starts = np.append(np.flatnonzero(np.diff(owners, prepend=-1)), len(rows))

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __iter__(self) -> Iterator[Record]:
        return (self[index] for index in range(len(self)))

    def image_sizes(self) -> np.ndarray:
        """(height, width) for each dict."""
        images = self.benchmark.regions["image"][self.regions[self._starts[:-1]]]
        return self.benchmark.image_sizes[images]

    def __getitem__(self, index: int) -> Record:
        benchmark, index = self.benchmark, range(len(self))[index]
        chosen = self.regions[self._starts[index] : self._starts[index + 1]].tolist()
        position = benchmark.regions["image"][chosen[0]]
        image = benchmark.images[position]
        annotations = [benchmark.annotations[region] for region in chosen]
        others = sorted(set(benchmark.regions_of_image(position).tolist()) - set(chosen))
        ignore = [_outline(benchmark.annotations[region]) for region in others]
        return {
            "file_name": str(benchmark.image_path(image)),
            "image_id": image.id,
            "height": image.height,
            "width": image.width,
            "scene": image.scene,
            "attributes": image.attributes,
            "annotations": [
                {
                    **_outline(item),
                    "id": item.id,
                    "region": region,
                    "category_id": self._labels[item.category_id],
                    "attributes": image.attributes or self._attributes[item.category_id],
                }
                for region, item in zip(chosen, annotations, strict=True)
            ],
            "proposal_boxes": np.array([item.crop_box for item in annotations], np.float32),
            "proposal_bbox_mode": BoxMode.XYWH_ABS,
            "proposal_objectness_logits": np.ones(len(chosen), np.float32),
            "stuff": [
                {"category_id": item.category_id, "segmentation": _rle(item.segmentation)}
                for item in image.stuff
            ],
            "ignore": ignore + ([{"segmentation": _rle(image.ignore)}] if image.ignore else []),
        }


def _rle(mask: schema.Mask) -> Record:
    return {"size": list(mask.size), "counts": mask.counts}


def _outline(annotation: schema.Annotation) -> Record:
    outline: Record = {"bbox": list(annotation.bbox), "bbox_mode": BoxMode.XYWH_ABS}
    if annotation.segmentation:
        outline["segmentation"] = _rle(annotation.segmentation)
    return outline
