import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO

from adefs_d2.benchmark.build import BuildOptions, build_benchmark
from adefs_d2.benchmark.class_tables import TABLES
from adefs_d2.common.tables import read_table
from adefs_d2.sources import SourceOptions


@pytest.fixture(scope="module")
def build(real_data, tmp_path_factory):
    def run(name, **options):
        output = tmp_path_factory.mktemp("real") / "benchmark"
        build_benchmark(real_data / name, output, BuildOptions(workers=1, **options))
        return COCO(output / "annotations.json")

    return run


@pytest.fixture(scope="module")
def paper(build, real_data):
    source = SourceOptions(paper_files=real_data / "ade-fewshot-authors")
    return build("ADE20K_2016_07_26", source=source)


def split_sizes(coco):
    return Counter(category["split"] for category in coco.cats.values())


def test_novel_boxes_equal_the_published_ones_on_every_image(paper, real_data):
    paths, published = (
        json.loads((real_data / "ade-fewshot-authors" / name).read_text())
        for name in ("img_path.json", "novel_set.json")
    )
    names = {key: Path(image["file_name"]).name for key, image in paper.imgs.items()}
    present = set(names.values())
    expected = [
        (name, item["obj"], item["box"])
        for item in published
        if (name := Path(paths[item["img"]]).name) in present
    ]
    built = [
        (names[item["image_id"]], item["category_id"], [x, x + width - 1, y, y + height - 1])
        for item in paper.anns.values()
        for x, y, width, height in [item["bbox"]]
        if paper.cats[item["category_id"]]["split"] != "base"
    ]
    assert (len(present), len(expected)) == (187, 119)
    assert sorted(built) == sorted(expected)
    assert split_sizes(paper) == {"base": 189, "novel_val": 100, "novel_test": 193}
    rows = [row for _, row in read_table(TABLES / "attributes.csv", "attributes")]
    table_names = {int(row["id"]): row["name"] for row in rows if row["dataset"] == "ade"}
    assert table_names == {key: item["name"] for key, item in paper.cats.items()}


def outline(objects, number):
    """The points of an object's polygon and of its parts', which the label map adds to it."""
    polygon, parts = objects[number]["polygon"], np.atleast_1d(objects[number]["parts"]["hasparts"])
    own = np.stack([polygon["x"], polygon["y"]], axis=1)
    return np.concatenate([own, *(outline(objects, part) for part in parts)])


def test_2021_instances_lie_within_the_annotators_outlines(build, real_data):
    coco = build("ADE20K_2021_17_01", base_min=1, novel_min=1, instances=True)
    assert len(coco.imgs) == 16 and coco.dataset["part_categories"]
    for image_id, image in coco.imgs.items():
        path = (real_data / "ADE20K_2021_17_01" / image["file_name"]).with_suffix(".json")
        labels = json.loads(path.read_text(encoding="latin-1"))["annotation"]
        objects = {drawn["id"]: drawn for drawn in labels["object"]}
        for item in coco.imgToAnns[image_id]:
            name, (start, size) = (
                coco.cats[item["category_id"]]["name"],
                np.reshape(item["bbox"], (2, 2)),
            )
            outlines = [outline(objects, key) for key in objects if objects[key]["name"] == name]
            assert any(
                (points.min(0) - 3 <= start).all() and (start + size <= points.max(0) + 3).all()
                for points in outlines
            )


def test_coco_keeps_its_masks_and_has_16_base_and_46_novel_classes(build, real_data):
    coco = build("coco", base_min=50, novel_min=15, novel_val=0)
    assert split_sizes(coco) == {"base": 16, "novel_test": 46}
    assert all(category["attributes"] for category in coco.cats.values())
    source = COCO(real_data / "coco/instances.json")
    source_ids = {image["file_name"]: key for key, image in source.imgs.items()}
    for item in coco.dataset["annotations"][::100]:
        image_id = source_ids[coco.imgs[item["image_id"]]["file_name"]]
        originals = source.loadAnns(source.getAnnIds(image_id, item["category_id"], iscrowd=False))
        assert any(np.array_equal(coco.annToMask(item), source.annToMask(a)) for a in originals)


def test_cub_builds_from_the_images_present(build, real_data):
    coco = build("CUB_200_2011")
    assert split_sizes(coco) == {"base": 5, "novel_val": 3, "novel_test": 2}
    assert len(coco.anns) == 300
    table = np.loadtxt(real_data / "CUB_200_2011/attributes/class_attribute_labels_continuous.txt")
    assert np.allclose([coco.cats[n]["attributes"] for n in range(1, 11)], table[:10] / 100)
