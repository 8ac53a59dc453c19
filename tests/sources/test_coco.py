import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.common.images import read_image

COUNTS = ("--base-min", 1, "--novel-min", 1)
BOX = [10, 5, 30, 20]
POLYGON = [10, 5, 40, 5, 40, 25, 10, 25]
PAIRS = [[10, 5], [40, 5], [40, 25], [10, 25]]
PIXELS = np.zeros((60, 80), np.uint8, order="F")
PIXELS[5:25, 10:40] = 1
STRING_RLE = {"size": [60, 80], "counts": coco_mask.encode(PIXELS)["counts"].decode()}
LIST_RLE = {"size": [60, 80], "counts": [605, *[20, 40] * 29, 20, 2435]}
IMAGE = {"id": 7, "file_name": "a.jpg", "height": 60, "width": 80}
ANNOTATION = {"id": 3, "image_id": 7, "category_id": 90, "bbox": BOX}
CATEGORY = {"id": 90, "name": "toothbrush"}


@pytest.fixture
def coco(tmp_path, save_image):
    """Writes one annotation, changed by `changes`; keywords replace whole lists."""
    for name in ("a.jpg", "b.jpg"):
        save_image(tmp_path / "images" / name)

    def write(changes=None, name="instances.json", **lists):
        content = {
            "images": [IMAGE, {"id": 20, "file_name": "b.jpg"}],
            "annotations": [ANNOTATION | (changes or {})],
            "categories": [{"id": 0, "name": "unused"}, CATEGORY],
        }
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(content | lists))
        return path

    return write


@pytest.mark.parametrize(
    "mask", [[POLYGON], POLYGON, [POLYGON, [1, 1]], PAIRS, STRING_RLE, LIST_RLE]
)
@pytest.mark.parametrize("bbox", [BOX, None])
def test_every_kind_of_mask(coco, build, mask, bbox):
    document = build.every_class(coco({"segmentation": mask, "bbox": bbox}))
    [annotation] = document["annotations"]
    assert (annotation["category_id"], annotation["bbox"], annotation["area"]) == (90, BOX, 600)
    assert annotation["segmentation"] == STRING_RLE
    assert len(document["images"]) == 2  # one has no annotation


@pytest.mark.parametrize("changes", [{}, *({"segmentation": s} for s in ([], [[]], None, {}))])
def test_boxes_only(coco, build, changes):
    [annotation] = build.every_class(coco(changes))["annotations"]
    assert (annotation["bbox"], annotation["segmentation"]) == (BOX, [])
    assert not Benchmark(build.output).regions["has_mask"].any()


def test_a_crowd_is_ignored_pixels_and_no_region(coco, build):
    crowd = ANNOTATION | {"id": 4, "image_id": 20, "iscrowd": 1, "segmentation": LIST_RLE}
    document = build.every_class(coco(annotations=[ANNOTATION, crowd]))
    assert len(document["annotations"]) == 1
    assert [image.get("ignore") for image in document["images"]] == [None, STRING_RLE]


@pytest.mark.parametrize(
    ("bbox", "expected"),
    [
        ([10.6, 5.2, 29.1, 20.0], [10, 5, 30, 21]),
        ([-5, 40, 30, 99], [0, 40, 25, 20]),
        ([0, 0, 1e308, 1e308], [0, 0, 80, 60]),
    ],
)
def test_a_box_becomes_the_pixels_that_it_touches(coco, build, bbox, expected):
    assert build.every_class(coco({"bbox": bbox}))["annotations"][0]["bbox"] == expected


def test_lvis_beside_cocos_images(coco, build, tmp_path, save_image):
    save_image(tmp_path / "coco/train2017/000000000009.jpg")
    image = {"id": 7, "coco_url": "http://example.invalid/train2017/000000000009.jpg"}
    category = {"id": 90, "name": "teddy_bear", "synset": "teddy.n.01", "frequency": "f"}
    path = coco(name="lvis/lvis_v1_train.json", images=[image], categories=[category])
    document = build.every_class(path)
    assert document["images"][0]["file_name"] == "train2017/000000000009.jpg"
    assert Benchmark(build.output).image_root == tmp_path / "coco"
    assert document["categories"][0]["attributes"]  # those of COCO's "teddy bear"


def test_images_are_found_in_cocos_own_layout_or_given(coco, build, tmp_path, tmp_path_factory):
    path = coco(name="annotations/instances_val2017.json")
    (tmp_path / "images").rename(elsewhere := tmp_path_factory.mktemp("far") / "photos")
    assert "--images" in build.refusal(path, *COUNTS)
    expected = build.every_class(path, "--images", elsewhere)
    elsewhere.rename(tmp_path / "val2017")
    assert build.every_class(tmp_path) == expected


def test_windows_paths(coco, build):
    document = build.every_class(coco(images=[IMAGE | {"file_name": "images\\a.jpg"}]))
    assert document["images"][0]["file_name"] == "images/a.jpg"


def test_annotations_describe_the_upright_image(coco, build, tmp_path, save_image):
    path = save_image(tmp_path / "images/a.jpg", size=(60, 80), orientation=6)
    image = build.every_class(coco())["images"][0]
    assert (image["width"], image["height"]) == read_image(path)[0].size == (80, 60)


def test_odd_class_names_stay_text(coco, build):
    names = ["<b>", "=1+1", "a$_$", "../x", "椅子", '"', "%s {0}"]
    categories = [{"id": number, "name": name} for number, name in enumerate(names)]
    annotations = [ANNOTATION | {"id": c["id"], "category_id": c["id"]} for c in categories]
    build.every_class(coco(categories=categories, annotations=annotations))
    assert [category.name for category in Benchmark(build.output).categories] == names
    assert "; ".join(names) in build.printed
    assert len(list(build.output.parent.rglob("*"))) == 3  # the folder and its two files


BAD_BOXES = {
    "box outside": ({"bbox": [90, 5, 30, 20]}, "outside the 80x60 image"),
    "inverted box": ({"bbox": [40, 5, -30, 20]}, "inverted"),
    "fractions": ({"bbox": [0.1, 0.1, 0.5, 0.5]}, "fractions"),
    "no area": ({"bbox": [5, 5, 0, 9]}, "no area"),
    "no box": ({"bbox": None}, "needs a bbox"),
    "short box": ({"bbox": [1, 2, 3]}, "needs a bbox"),
    "text": ({"bbox": "wide"}, "not in COCO's format"),
    "NaN": ({"bbox": [1, 2, 3, float("nan")]}, "needs a bbox"),
    "unknown image": ({"image_id": 8}, "image_id that the file lacks: 8"),
    "unknown category": ({"category_id": 8}, "no class"),
}


@pytest.mark.parametrize(("changes", "reason"), BAD_BOXES.values(), ids=BAD_BOXES)
def test_a_bad_box_costs_only_itself(coco, build, changes, reason):
    path = coco(annotations=[ANNOTATION, ANNOTATION | {"id": 4} | changes])
    assert [item["bbox"] for item in build.every_class(path)["annotations"]] == [BOX]
    [line] = [line for line in build.printed.splitlines() if "annotation 4:" in line]
    assert reason in line


BAD_MASKS = {
    "odd polygon": [[*POLYGON, 1]],
    "vast polygon": [[0, 0, 1e9, 0, 0, 1e9]],
    "another size": LIST_RLE | {"size": [80, 60]},
    "short runs": LIST_RLE | {"counts": [5, 5]},
    "negative runs": LIST_RLE | {"counts": [4805, -5]},
    "runs that wrap": LIST_RLE | {"counts": [2**62] * 4 + [4800]},
    "vast run": LIST_RLE | {"counts": [2**70]},
    "junk runs": LIST_RLE | {"counts": "é~ junk"},
}


@pytest.mark.parametrize("mask", BAD_MASKS.values(), ids=BAD_MASKS)
def test_a_bad_mask_leaves_its_box(coco, build, mask):
    [annotation] = build.every_class(coco({"segmentation": mask}))["annotations"]
    assert (annotation["bbox"], annotation["segmentation"]) == (BOX, [])
    assert "annotation 3: its mask does not fit" in build.printed


def test_when_no_box_is_left_the_refusal_says_why(coco, build):
    assert "outside the 80x60 image" in build.refusal(coco({"bbox": [90, 5, 9, 9]}), *COUNTS)


def test_vias_repeated_categories_and_ids_as_text(coco, build):
    path = coco({"image_id": "7", "segmentation": POLYGON}, categories=[CATEGORY] * 2)
    assert build.every_class(path)["annotations"][0]["segmentation"] == STRING_RLE


MANY = [ANNOTATION | {"id": n, "bbox": [n / 1000, 5, 30, 20]} for n in range(5001)]
BAD_LISTS = {
    "duplicate image ids": {"images": [IMAGE, IMAGE | {"file_name": "b.jpg"}]},
    "duplicate category ids": {"categories": [CATEGORY, CATEGORY | {"name": "comb"}]},
    "$.images[0].id": {"images": [IMAGE | {"id": None}]},
    "$.categories[0].id": {"categories": [CATEGORY | {"id": 2**70}]},
    "No base class has a region": {"annotations": []},
    "5,001 regions": {"annotations": MANY},
}


@pytest.mark.parametrize("reason", BAD_LISTS)
def test_bad_lists_are_refused(coco, build, reason):
    assert reason in build.refusal(coco(**BAD_LISTS[reason]), *COUNTS)


@pytest.mark.parametrize("text", ["", '{"images": [', "[]", "[" * 100_000], ids=len)
def test_a_file_that_is_not_coco_is_named(coco, build, text):
    (path := coco()).write_text(text)
    assert f"{path} is not" in build.refusal(path, *COUNTS)


def test_a_corrected_annotation_is_read_again_alone(coco, build):
    build.refusal(coco(), "--base-min", 99)
    document = build.every_class(coco({"bbox": [0, 0, 20, 20]}))
    assert document["annotations"][0]["bbox"] == [0, 0, 20, 20]
    assert "Resumed: 1 images" in build.printed
