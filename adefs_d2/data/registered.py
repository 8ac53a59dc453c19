"""Any dataset of Detectron2's catalog, packed as a benchmark that has base classes only."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode
from pycocotools import mask as coco_mask

from adefs_d2.benchmark import schema
from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.benchmark.regions import draw_crop_box
from adefs_d2.common.errors import UserError
from adefs_d2.common.images import verified_size
from adefs_d2.common.masks import box_mask, union
from adefs_d2.common.seeds import generator
from adefs_d2.data.datasets import Record
from adefs_d2.sources.records import Box

REGISTERED = "registered"  # such a benchmark's `info.dataset`


def benchmark_of_datasets(names: Sequence[str], subset: str) -> Benchmark:
    """All annotations of the datasets, as `subset`: "base_train" or "base_val".

    Classes of one name are one class. Crowds and boxes without area become ignored pixels.
    """
    class_ids: dict[tuple[str, int], int] = {}
    images: list[schema.Image] = []
    annotations: list[schema.Annotation] = []
    role: Literal["train", "val"] = "train" if subset == "base_train" else "val"
    for name in names:
        records = DatasetCatalog.get(name)  # which may be what sets the metadata
        ids = [class_ids.setdefault(key, len(class_ids)) for key in _class_keys(name)]
        for record in records:
            try:
                images.append(_add_image(record, len(images), ids, role, annotations))
            except (KeyError, IndexError, TypeError, ValueError) as error:
                raise UserError(
                    f"The dict of {record.get('file_name')} in the dataset {name} is not in "
                    f"Detectron2's standard format: {error!r}."
                ) from error
    info = schema.Info(schema.FORMAT_VERSION, REGISTERED, "catalog", 0, "instances")
    categories = [schema.Category(number, key[0], "base") for key, number in class_ids.items()]
    document = schema.Document(info, categories, [], [], [], images, annotations)
    return Benchmark(" + ".join(names), Path("/"), msgspec.json.encode(document))


def _class_keys(name: str) -> list[tuple[str, int]]:
    """Each class's name, and a count that keeps namesakes within one dataset apart."""
    if not (classes := MetadataCatalog.get(name).get("thing_classes")):
        raise UserError(f"The dataset {name} needs `thing_classes` in its metadata.")
    seen: Counter[str] = Counter()
    keys = []
    for class_name in classes:
        keys.append((class_name, seen[class_name]))
        seen[class_name] += 1
    return keys


def _add_image(
    record: Record,
    image_id: int,
    class_ids: list[int],
    role: Literal["train", "val"],
    annotations: list[schema.Annotation],
) -> schema.Image:
    path = Path(record["file_name"]).absolute()
    height, width = (
        (record["height"], record["width"]) if "height" in record else verified_size(path)
    )
    size = height, width
    rng = generator("crop box", path.name)
    ignored = [item["segmentation"] for item in record.get("ignore", []) if "segmentation" in item]
    ignored = [compressed_mask(mask, *size) for mask in ignored]
    for item in record.get("annotations", []):
        box = _pixel_box(item, *size)
        mask = compressed_mask(item["segmentation"], *size) if item.get("segmentation") else ""
        if min(box[2:]) < 1 or item.get("iscrowd"):
            ignored += [mask or box_mask(box, *size)] if min(box[2:]) >= 1 else []
            continue
        annotations.append(
            schema.Annotation(
                id=len(annotations),
                image_id=image_id,
                category_id=class_ids[item["category_id"]],
                bbox=box,
                crop_box=draw_crop_box(box, *size, rng),
                area=box[2] * box[3],
                iscrowd=0,
                segmentation=schema.Mask(size, mask) if mask else (),
                subset=role,
            )
        )
    ignore = schema.Mask(size, union(ignored, *size)) if ignored else None
    return schema.Image(image_id, str(path), *size, record.get("scene", ""), ignore=ignore)


def _pixel_box(item: Record, height: int, width: int) -> Box:
    box = BoxMode.convert(list(item["bbox"]), item["bbox_mode"], BoxMode.XYXY_ABS)
    return whole_pixels(box, height, width)


def whole_pixels(corners: Sequence[float], height: int, width: int) -> Box:
    """x, y, width and height of the image's pixels that a corner box touches."""
    x0, y0 = np.floor(corners[:2]).clip(0, (width, height)).astype(int).tolist()
    x1, y1 = np.ceil(corners[2:]).clip(0, (width, height)).astype(int).tolist()
    return x0, y0, x1 - x0, y1 - y0


def compressed_mask(segmentation: Any, height: int, width: int) -> str:
    """COCO's compressed string, from polygons, run lengths or an array of pixels."""
    if isinstance(segmentation, np.ndarray):
        encoded = coco_mask.encode(np.asfortranarray(segmentation, np.uint8))
    elif isinstance(segmentation, list):
        polygons = [np.asarray(polygon).ravel().tolist() for polygon in segmentation]
        encoded = coco_mask.merge(coco_mask.frPyObjects(polygons, height, width))
    elif isinstance(segmentation["counts"], list):
        encoded = coco_mask.frPyObjects(segmentation, height, width)
    else:
        encoded = segmentation
    counts = encoded["counts"]
    return counts.decode() if isinstance(counts, bytes) else counts
