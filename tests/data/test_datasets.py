"""The registered datasets, with Detectron2's own tools."""

import json

import numpy as np
import pytest
import torch
from detectron2.data import (
    DatasetCatalog,
    DatasetMapper,
    MetadataCatalog,
    build_detection_test_loader,
    get_detection_dataset_dicts,
)
from detectron2.data.detection_utils import read_image
from detectron2.utils.visualizer import Visualizer

from adefs_d2.common.errors import UserError
from adefs_d2.data.catalog import open_benchmark, register_benchmark
from adefs_d2.data.datasets import RegionDataset


@pytest.fixture(autouse=True)
def registered(benchmark):
    register_benchmark(benchmark.folder)


def test_the_four_datasets_hold_each_annotation_once(benchmark_folder):
    document = json.loads((benchmark_folder / "annotations.json").read_text())
    categories = {item["id"]: item for item in document["categories"]}
    expected, found = [], []
    for item in document["annotations"]:
        category = categories[item["category_id"]]
        subset = f"base_{item['subset']}" if category["split"] == "base" else category["split"]
        boxes = item["bbox"], item["crop_box"]
        expected.append((item["id"], subset, item["image_id"], category["name"], *boxes))
    for subset in ("base_train", "base_val", "novel_val", "novel_test"):
        names = MetadataCatalog.get(f"adefs_{subset}").thing_classes
        for record in get_detection_dataset_dicts(f"adefs_{subset}"):
            for item, crop in zip(record["annotations"], record["proposal_boxes"], strict=True):
                name, boxes = names[item["category_id"]], (item["bbox"], crop.tolist())
                found.append((item["id"], subset, record["image_id"], name, *boxes))
    assert sorted(found) == sorted(expected)


def test_other_regions_are_there_without_a_class(benchmark):
    records = list(DatasetCatalog.get("adefs_base_train"))
    others = [item for record in records for item in record["ignore"] if "bbox" in item]
    images = benchmark.regions["image"]
    in_these_images = np.isin(images, images[benchmark.regions_in("base_train")])
    assert len(others) == (in_these_images & (benchmark.regions["subset"] != 0)).sum()
    assert {key for item in others for key in item} == {"bbox", "bbox_mode", "segmentation"}


def test_one_region_each_and_no_regions(benchmark):
    regions = benchmark.regions_in("novel_val")
    dataset = RegionDataset(benchmark, regions, one_region_each=True)
    assert [[a["region"] for a in r["annotations"]] for r in dataset] == regions[:, None].tolist()
    assert list(RegionDataset(benchmark, regions[:0])) == []


def test_the_visualizer_draws_a_record():
    record = DatasetCatalog.get("adefs_novel_test")[0]
    image = read_image(record["file_name"], "RGB")
    visualizer = Visualizer(image, MetadataCatalog.get("adefs_novel_test"))
    changed = (visualizer.draw_dataset_dict(record).get_image() != image).any(axis=2)
    x, y, width, height = record["annotations"][0]["bbox"]
    assert changed[y : y + height, x : x + width].mean() > changed.mean() > 0


def test_detectron2s_mapper_and_loader_take_crop_boxes_as_proposals():
    dataset = DatasetCatalog.get("adefs_base_train")
    mapper = DatasetMapper(
        True,
        augmentations=[],
        image_format="RGB",
        use_instance_mask=True,
        instance_mask_format="bitmask",
        precomputed_proposal_topk=100,
    )
    (item,) = next(iter(build_detection_test_loader(dataset, mapper=mapper)))
    tight, crops = item["instances"].gt_boxes, item["proposals"].proposal_boxes
    assert torch.equal(item["instances"].gt_masks.get_bounding_boxes().tensor, tight.tensor)
    assert (crops.area() / tight.area()).tolist() == pytest.approx([2.7] * len(tight), abs=0.3)


def test_a_missing_root_is_named(tiny_config):
    with pytest.raises(UserError, match=r"DATASETS\.ROOT"):
        open_benchmark(tiny_config("DATASETS.ROOT", "", "DATASETS.TRAIN", "unregistered"))
