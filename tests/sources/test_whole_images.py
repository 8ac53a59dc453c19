"""CUB and SUN, written to their documented layouts."""

import numpy as np
import pytest
from scipy.io import savemat

CUB_FILES = {
    "../attributes.txt": ["1 has_bill_shape::curved_(up_or_down)", "2 has_wing_color::blue"],
    "classes.txt": [f"{n} 00{n}.Bird" for n in range(1, 6)],
    "images.txt": [f"{n} 00{n}.Bird/{n}.jpg" for n in range(1, 6)],
    "image_class_labels.txt": [f"{n} {n}" for n in range(1, 6)],
    "bounding_boxes.txt": [f"{n} 10.0 5.0 75.0 20.0" for n in range(1, 6)],
    "attributes/class_attribute_labels_continuous.txt": [f"{n}0.0 100.0" for n in range(1, 6)],
    # Image 2's rows have a sixth field.
    "attributes/image_attribute_labels.txt": [
        f"{n} {a} {(n + a) % 2} 3 {'0 ' * (n == 2)}27.7" for n in range(1, 6) for a in (1, 2)
    ],
}
SUN_CLASSES = ["a/abbey", "m/monastery/outdoor", "t/temple/south_asia"]


@pytest.fixture
def cub(tmp_path, save_image):
    (root := tmp_path / "CUB_200_2011").joinpath("attributes").mkdir(parents=True)
    for name, lines in CUB_FILES.items():
        (root / name).write_text("\n".join(lines) + "\n", newline="\r\n")
    for n in range(1, 6):
        save_image(root / f"images/00{n}.Bird/{n}.jpg", mode="L" if n == 1 else "RGB")
    return root


def test_cub_has_the_published_split_and_class_attributes(cub, build):
    document = build(cub.parent)
    splits = ["base", "novel_val", "base", "novel_test", "base"]
    assert [(c["id"], c["split"]) for c in document["categories"]] == list(enumerate(splits, 1))
    assert [c["attributes"] for c in document["categories"]] == [[n / 10, 1] for n in range(1, 6)]
    assert document["attribute_names"][1] == "has_wing_color::blue"
    assert [a["crop_box"] for a in document["annotations"]] == [[0, 0, 80, 60]] * 5
    assert not document["info"]["box_crop"]
    (cub.parent / "attributes.txt").rename(cub / "attributes/attributes.txt")
    assert build(cub / "images") == document


def test_cub_image_attributes_and_box_crop(cub, build):
    document = build(cub, "--image-attributes", "--box-crop")
    expected = [[0, 1], [1, 0], [0, 1], [1, 0], [0, 1]]
    assert [image["attributes"] for image in document["images"]] == expected
    assert not any("attributes" in category for category in document["categories"])
    assert [a["crop_box"] for a in document["annotations"]] == [[10, 5, 70, 20]] * 5
    assert document["info"]["box_crop"]


def test_a_partial_copy_says_what_it_lacks(cub, build):
    (cub / "images/002.Bird/2.jpg").unlink()
    assert [category["id"] for category in build(cub)["categories"]] == [1, 3, 4, 5]
    assert "1 of 5 images are missing; 1 classes have none (002.Bird)" in build.printed


def test_images_in_another_folder(cub, build, tmp_path):
    (cub / "images").rename(tmp_path / "birds")
    assert "--images" in build.refusal(cub)
    assert len(build(cub, "--images", tmp_path / "birds")["images"]) == 5


@pytest.mark.parametrize("name", CUB_FILES)
def test_a_cub_file_that_is_cut_short_is_refused(cub, build, name):
    (cub / name).write_text("\n".join(CUB_FILES[name][:-1]))
    flags = ["--image-attributes"] * ("image_attribute" in name)
    assert "cut short or damaged" in build.refusal(cub, *flags)


def test_an_absent_or_garbled_cub_file_is_named(cub, build):
    (cub / "attributes/image_attribute_labels.txt").unlink()
    assert "image_attribute_labels.txt" in build.refusal(cub, "--image-attributes")
    (cub / "attributes/class_attribute_labels_continuous.txt").write_text("nan 1\n" * 5)
    assert "other than percentages" in build.refusal(cub)
    (cub / "classes.txt").write_text("1 a\n1 b\n")
    assert "classes.txt, line 2" in build.refusal(cub)


def test_resuming_notices_changed_labels(cub, build):
    build.refusal(cub, "--base-min", 99)
    (cub / "image_class_labels.txt").write_text("1 5\n2 4\n3 3\n4 2\n5 1\n")
    assert [a["category_id"] for a in build(cub)["annotations"]] == [5, 4, 3, 2, 1]


@pytest.fixture
def write_sun(tmp_path, save_image):
    def write(folders, labels):
        paths = [f"{folder}/sun_{number}.jpg" for number, folder in enumerate(folders)]
        for path in paths:
            save_image(tmp_path / "images" / path, size=(16, 12))
        (tables := tmp_path / "SUNAttributeDB").mkdir()
        for name, texts in (("images", paths), ("attributes", ["sailing/ boating", "dry"])):
            savemat(tables / f"{name}.mat", {name: np.array(texts, object)[:, None]})  # N x 1 cells
        savemat(tables / "attributeLabels_continuous.mat", {"labels_cv": np.array(labels, float)})
        return tmp_path

    return write


def test_sun_joins_class_and_subclass_and_labels_each_image(write_sun, build):
    labels = [[0, 1], [1 / 3, 0], [1, 2 / 3]]
    document = build.every_class(write_sun(SUN_CLASSES, labels) / "SUNAttributeDB")
    names = [category["name"] for category in document["categories"]]
    assert names == ["abbey", "monastery_outdoor", "temple_south_asia"]
    assert document["attribute_names"] == ["sailing/ boating", "dry"]
    assert [image["attributes"] for image in document["images"]] == labels


def test_sun_has_the_published_split(write_sun, build, real_data):
    lists = real_data / "sun-splits"
    files = {"base": "train", "novel_val": "val", "novel_test": "test"}
    expected = {
        name: split
        for split, stem in files.items()
        for name in (lists / f"{stem}classes.txt").read_text().splitlines()
    }
    folders = [f"{name[0]}/{name.replace('_', '/', 1)}" for name in expected]
    document = build(write_sun(folders, np.zeros((717, 2))), "--paper-files", lists)
    assert {c["name"]: c["split"] for c in document["categories"]} == expected
    assert [list(expected.values()).count(split) for split in files] == [580, 65, 72]


@pytest.mark.parametrize(
    ("labels", "flags", "reason"),
    [
        (np.zeros((2, 2)), [], "numbers of rows"),
        (np.full((3, 2), np.nan), [], "between 0 and 1"),
        (np.zeros((3, 2)), ["--box-crop"], "SUN has no boxes"),
    ],
)
def test_sun_refusals(write_sun, build, labels, flags, reason):
    root = write_sun(SUN_CLASSES, labels)
    assert reason in build.refusal(root, "--base-min", 1, "--novel-min", 1, *flags)
