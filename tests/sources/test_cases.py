"""Small exports that imitate real tools, each with its right result."""

from collections import Counter
from pathlib import Path

import pytest

from adefs_d2.sources import open_photos

CASES = Path(__file__).parents[1] / "fixtures" / "cases"
CVAT = "annotations/instances_default.json"
DISCS_AND_BLOCKS = {
    "split_folders_become_classes/export": (2, 2),
    "yolo_folder/export": (2, 2),
    "voc_folder/export": (2, 2),
    "labelme_folder/export": (3, 3),
    "jfif_skipped/examples": (4, 4),
    f"cvat_masks_as_crowds/{CVAT}": (4, 4),
    f"cvat_rotated_box/{CVAT}": (3, 4),
    f"cvat_images_default/{CVAT}": (3, 3),
    "cvat_images_default": (3, 3),
    "cvat_images_default/images": (3, 3),
    "label_studio_storage_paths/result.json": (3, 3),
    "exif_size_unturned/result.json": (3, 3),
    "repeated_annotation_ids/labels.json": (3, 3),
    "image_listed_twice/labels.json": (3, 3),
    "no_category/labels.json": (3, 2),
}


def counts(images):
    return Counter(segment.name for image in images for segment in image.segments)


def read(path, purpose="teach", **options):
    photos = open_photos(path, purpose, **options)
    return photos.read_all(), "\n".join(photos.report())


@pytest.mark.parametrize("case", DISCS_AND_BLOCKS)
def test_each_export_teaches_its_own_labels(case):
    discs, blocks = DISCS_AND_BLOCKS[case]
    assert counts(read(CASES / case)[0]) == {"disc": discs, "block": blocks}


def test_each_command_takes_its_splits_and_says_so():
    export = CASES / "split_folders_become_classes/export"
    expected = {
        "teach": ({"train"}, "kept for `adefs evaluate`: valid and test"),
        "evaluate": ({"valid", "test"}, "Evaluating on valid and test"),
        "predict": ({"train", "valid", "test"}, "Pooled"),
        "find": ({"train", "valid", "test"}, "Pooled"),
    }
    for purpose, (splits, note) in expected.items():
        images, report = read(export, purpose)
        assert {image.source.parent.name for image in images} == splits
        assert note in report


@pytest.mark.parametrize(
    ("part", "first"),
    [
        ("data.yaml", "train0.png"),
        ("valid", "valid0.png"),
        ("valid/images", "valid0.png"),
        ("valid/labels", "valid0.png"),
        ("valid/labels/valid1.txt", "valid0.png"),
        ("valid/images/valid1.png", "valid0.png"),
    ],
)
def test_any_part_of_an_export_names_it(part, first):
    images, _ = read(CASES / "yolo_folder/export" / part)
    assert (images[0].source.name, counts(images)) == (first, {"disc": 2, "block": 2})


def test_build_pools_the_splits(build):
    document = build.every_class(CASES / "yolo_folder/export")
    assert [item["name"] for item in document["categories"]] == ["disc", "block"]
    assert document["images"][-1]["file_name"] == "valid/images/valid1.png"
    assert (len(document["annotations"]), "Pooled" in build.printed) == (8, True)


def test_a_turned_box_is_read_as_drawn():
    images, _ = read(CASES / "cvat_rotated_box" / CVAT)
    assert (images[-1].file_name, images[-1].segments[0].box) == ("turned.png", (42, 8, 12, 48))


def test_server_paths_with_a_given_folder():
    case = CASES / "label_studio_storage_paths"
    images, _ = read(case / "result.json", image_folder=case / "images")
    assert [image.source for image in images] == sorted(case.glob("images/*"))


def test_an_annotation_without_a_class_is_named_but_can_be_predicted():
    path = CASES / "no_category/labels.json"
    assert "annotation 4: it has no class" in read(path)[1]
    images, _ = read(path, "predict")
    assert [segment.id for image in images for segment in image.segments] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("export", "purpose", "images", "boxes"),
    [
        ("aquarium", "teach", 127, 909),
        ("aquarium", "evaluate", 63, 582),
        ("chess", "evaluate", 29, 376),
        ("bccd", "predict", 364, 4886),
        ("tasks/chess/examples.json", "teach", 29, 60),
        ("tasks/bccd/test.json", "find", 40, 0),
    ],
)
def test_real_exports_work_as_they_are(real_data, export, purpose, images, boxes):
    found, _ = read(real_data / "finding" / export, purpose)
    assert (len(found), counts(found).total()) == (images, boxes)
