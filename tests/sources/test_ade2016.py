import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from adefs_d2.sources import ade2016, label_maps, label_runs

BAG, OTHER_BAG, HANDLE, CHAIR = 1, 2, 3, 300
STEMS = ["ADE_train_00000001", "ADE_val_00000001", "ADE_frame_00000001"]
SCENE = Path("images/training/m/market/outdoor")
COUNTS = ("--base-min", 1, "--novel-min", 1)


def cells(values):
    return np.fromiter(values, object, len(values))


@pytest.fixture
def ade(tmp_path, save_image, label_png):
    """Each image has two chairs that touch, and two classes called "bag"."""
    root = tmp_path / "mes données" / "ADE20K_2016_07_26"
    for number, stem in enumerate(STEMS):
        save_image(root / SCENE / f"{stem}.jpg")
        step = 7 + 20 * number
        (root / SCENE / f"{stem}_seg.png").write_bytes(
            label_png(
                (CHAIR, step, (0, 0, 20, 20)),
                (CHAIR, 2 * step, (20, 0, 20, 20)),
                (BAG, 3 * step, (0, 30, 20, 20)),
                (OTHER_BAG, 4 * step, (50, 30, 20, 20)),
            )
        )
    chains = [np.empty((0, 0))] * (CHAIR - 1) + ["chair. seat. entity. "]
    index = {
        "filename": cells([f"{stem}.jpg" for stem in [*STEMS, "ADE_train_00000002"]]),
        "scene": cells(["market_outdoor"] * 4),
        "objectnames": cells(["bag", "bag", "handle", *map(str, range(4, CHAIR)), "chair"]),
        "wordnet_synset": cells(chains),
    }
    savemat(root / "index_ade20k.mat", {"index": index})
    return root


def boxes(document, class_id):
    found = document["annotations"]
    return [a["bbox"] for a in found if a["category_id"] == class_id and a["image_id"] == 1]


def test_names_scenes_and_chains_come_from_the_index(ade, build):
    document = build.every_class(ade)
    assert [(c["id"], c["name"]) for c in document["categories"]] == [
        (BAG, "bag"),
        (OTHER_BAG, "bag"),
        (CHAIR, "chair"),
    ]
    assert document["categories"][2]["wordnet"] == ["entity", "seat", "chair"]
    assert [Path(image["file_name"]).stem for image in document["images"]] == sorted(STEMS)
    assert {image["scene"] for image in document["images"]} == {"market outdoor"}
    assert "Partial copy: 3 of the 4 images" in build.printed
    assert "2 classes without a WordNet chain" in build.printed


def test_touching_objects_merge_unless_instances_are_asked_for(ade, build):
    assert boxes(build.every_class(ade), CHAIR) == [[0, 0, 40, 20]]
    document = build.every_class(ade, "--instances")
    assert boxes(document, CHAIR) == [[0, 0, 20, 20], [20, 0, 20, 20]]
    assert document["info"]["regions"] == "instances"
    assert len(document["annotations"]) == 12  # whatever the step in blue


def test_a_part_goes_to_the_object_under_it_whatever_atr_says(ade, build, label_png):
    for level, class_id in ((1, HANDLE), (2, 4)):
        part = label_png((class_id, 9, (52, 32, 15, 15)))
        (ade / SCENE / f"{STEMS[0]}_parts_{level}.png").write_bytes(part)
    rows = ['001 # 0 # 0 # hidden # hidden # ""'] * 9 + ['001 # 1 # 0 # handle # handle # ""']
    (ade / SCENE / f"{STEMS[0]}_atr.txt").write_text("\n".join(rows))
    document = build.every_class(ade)
    with_parts = [(a["category_id"], a["parts"]) for a in document["annotations"] if "parts" in a]
    assert with_parts == [(OTHER_BAG, [HANDLE])]
    assert document["part_categories"] == [{"id": HANDLE, "name": "handle"}]
    assert len(document["annotations"]) == 9


@pytest.mark.parametrize("given", ["../..", "..", "images", "images/training", SCENE])
def test_a_parent_or_child_folder_gives_the_same_benchmark(ade, build, given):
    assert build.every_class(ade / given) == build.every_class(ade)


def test_a_child_folder_limits_the_images(ade, build):
    (other := ade / "images/validation/m/market").mkdir(parents=True)
    for path in list((ade / SCENE).glob("ADE_val_*")):
        path.rename(other / path.name)
    assert len(build.every_class(ade / "images/validation")["images"]) == 1


def save_as(mode, suffix, **options):
    def change(stem):
        path = stem.with_name(stem.name + suffix)
        Image.open(path).convert(mode, **options).save(path)

    return change


def add_clutter(stem):
    for folder in (stem.parent, stem.parent / "__MACOSX"):
        folder.mkdir(exist_ok=True)
        for name in (f"._{stem.name}.jpg", f"._{stem.name}_seg.png", ".DS_Store"):
            (folder / name).write_bytes(b"\0\5\26\7")


HARMLESS = {
    "greyscale": save_as("L", ".jpg"),
    "CMYK": save_as("CMYK", ".jpg"),
    "palette labels": save_as("P", "_seg.png", palette=Image.Palette.ADAPTIVE),
    "labels with alpha": save_as("RGBA", "_seg.png"),
    "upper-case suffix": lambda stem: stem.with_suffix(".jpg").rename(stem.with_suffix(".JPG")),
    "macOS clutter": add_clutter,
    "link loop": lambda stem: (stem.parent / "up").symlink_to(stem.parent.parent),
}


@pytest.mark.parametrize("change", HARMLESS.values(), ids=HARMLESS)
def test_harmless_differences_change_no_region(ade, build, change):
    def regions_built():
        return [(a["image_id"], a["segmentation"]) for a in build.every_class(ade)["annotations"]]

    expected = regions_built()
    change(ade / SCENE / STEMS[0])
    assert regions_built() == expected


def truncate(path):
    os.truncate(path, path.stat().st_size * 2 // 3)


def repaint(mode, size, colour=0):
    return lambda path: Image.new(mode, size, colour).save(path)


DAMAGE = {
    "truncated JPEG": (".jpg", truncate, "is damaged"),
    "empty JPEG": (".jpg", lambda path: path.write_bytes(b""), "not a readable"),
    "missing JPEG": (".jpg", Path.unlink, "is missing"),
    "truncated labels": ("_seg.png", truncate, "is damaged"),
    "missing labels": ("_seg.png", Path.unlink, "is missing"),
    "labels of another size": ("_seg.png", repaint("RGB", (60, 80)), "is 60x80"),
    "grey labels": ("_seg.png", repaint("L", (80, 60)), "mode L"),
    "16-bit labels": ("_seg.png", repaint("I;16", (80, 60)), "mode I;16"),
    "unknown class": ("_seg.png", repaint("RGB", (80, 60), (250, 1, 0)), "class id 6401"),
    "parts of another size": ("_parts_1.png", repaint("RGB", (8, 6)), "is 8x6"),
}


@pytest.mark.parametrize(("suffix", "damage", "reason"), DAMAGE.values(), ids=DAMAGE)
def test_damaged_images_are_listed_together_or_skipped(ade, build, suffix, damage, reason):
    for stem in STEMS[:2]:
        damage(ade / SCENE / f"{stem}{suffix}")
    message = build.refusal(ade, *COUNTS)
    assert "2 of 3 images" in message and "--skip-damaged" in message
    assert message.count(reason) == 2
    assert all(f"{stem}{suffix}" in message for stem in STEMS[:2])
    document = build.every_class(ade, "--skip-damaged")
    assert document["info"]["skipped_images"] == [f"{SCENE}/{stem}.jpg" for stem in STEMS[:2]]
    assert len(document["images"]) == 1


def test_a_repaired_image_is_the_only_one_read_again(ade, build):
    path = ade / SCENE / f"{STEMS[0]}.jpg"
    content = path.read_bytes()
    truncate(path)
    assert "next run resumes" in build.refusal(ade, *COUNTS)
    path.write_bytes(content)
    assert len(build.every_class(ade)["images"]) == 3
    assert "Resumed: 2 images" in build.printed
    assert os.listdir(build.output.parent) == ["benchmark"]  # noqa: PTH208


def test_a_folder_name_that_is_not_utf8_is_named(ade, build):
    (ade / SCENE).rename(ade / SCENE.with_name(os.fsdecode(b"caf\xe9")))
    assert "caf\\udce9" in build.refusal(ade, *COUNTS)


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (label_maps, "MAX_REGIONS_PER_IMAGE", "3 regions; the limit is 2"),
        (label_runs, "MAX_RUNS", "more than 2 runs"),
        (ade2016, "MAX_PART_PIECES", "4 pieces; the limit is 2"),
    ],
)
def test_limits_are_enforced(ade, build, monkeypatch, module, limit, message):
    shutil.copy(ade / SCENE / f"{STEMS[0]}_seg.png", ade / SCENE / f"{STEMS[0]}_parts_1.png")
    monkeypatch.setattr(module, limit, 2)
    assert message in build.refusal(ade, *COUNTS)


def test_an_image_in_two_folders_is_refused(ade, build):
    shutil.copytree(ade / SCENE, ade / SCENE.with_name("outdoor copy"))
    assert "is in both" in build.refusal(ade, *COUNTS)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (Path.unlink, "is missing"),
        (truncate, "is damaged"),
        (lambda path: path.write_text("<html>Not found</html>" * 20), "is damaged"),
        (lambda path: savemat(path, {"index": {"filename": "a"}}), "is not the index"),
    ],
)
def test_a_bad_index_is_named(ade, build, damage, reason):
    (ade / SCENE).rename(ade / "images/training/m/mall")
    damage(ade / "index_ade20k.mat")
    assert f"index_ade20k.mat {reason}" in build.refusal(ade, *COUNTS)


@pytest.mark.parametrize(
    "given",
    [".", "ADEChallengeData2016", "ADEChallengeData2016/images", "ADEChallengeData2016.zip"],
)
def test_the_scene_parsing_set_is_refused_by_name(tmp_path, build, save_image, given):
    save_image(tmp_path / "ADEChallengeData2016/images/training/ADE_train_00000001.jpg")
    (tmp_path / "ADEChallengeData2016.zip").touch()
    assert "is ADEChallengeData2016, the 150-class" in build.refusal(tmp_path / given)


def test_the_full_dataset_is_found_beside_the_scene_parsing_set(ade, build):
    (ade.parent / "ADEChallengeData2016").mkdir()
    assert len(build.every_class(ade.parent)["images"]) == 3


def test_a_folder_with_no_dataset_or_two_is_refused(ade, build, tmp_path):
    assert "does not exist" in build.refusal(tmp_path / "absent")
    (tmp_path / "empty").mkdir()
    assert "is not ADE20K" in build.refusal(tmp_path / "empty")
    shutil.copytree(ade, ade.with_name("second"))
    assert "several datasets" in build.refusal(ade.parent)
