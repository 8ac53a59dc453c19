"""Inputs on which release 0.1.0 gave a wrong answer, each through the command that users run."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from adefs_d2 import Recogniser, UserError
from adefs_d2.cli import main
from adefs_d2.sources import open_photos, write_labels

CASES = Path(__file__).parents[1] / "fixtures/cases"
CVAT = "annotations/instances_default.json"
KEPT = "kept for `adefs evaluate`: valid and test"
pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@pytest.mark.parametrize(
    ("case", "arguments", "discs", "blocks", "note"),
    [
        ("split_folders_become_classes", ["export"], 2, 2, KEPT),
        ("yolo_folder", ["export"], 2, 2, "kept for `adefs evaluate`"),
        ("voc_folder", ["export"], 2, 2, "VOC"),
        ("labelme_folder", ["export"], 3, 3, "LabelMe"),
        ("jfif_skipped", ["examples"], 4, 4, ""),
        ("cvat_masks_as_crowds", [CVAT], 4, 4, ""),
        ("cvat_rotated_box", [CVAT], 3, 4, ""),
        ("cvat_images_default", [CVAT], 3, 3, ""),
        ("label_studio_storage_paths", ["result.json", "--images", "images"], 3, 3, ""),
        ("exif_size_unturned", ["result.json"], 3, 3, ""),
        ("repeated_annotation_ids", ["labels.json"], 3, 3, ""),
        ("image_listed_twice", ["labels.json"], 3, 3, ""),
        ("no_category", ["labels.json", "--skip-damaged"], 3, 2, "annotation 4"),
    ],
)
def test_exports(case, arguments, discs, blocks, note, teach, show, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(CASES / case)
    assert teach(*arguments, "--output", tmp_path / "r")[0] == 0
    shown = show(tmp_path / "r")
    assert shown["classes"] == {"disc": discs, "block": blocks}
    assert note in caplog.text
    turned = [item["box"] for item in shown["examples"] if item["file"] == "turned.png"]
    assert turned == [[42, 8, 12, 48]] * (case == "cvat_rotated_box")


def test_true_crowds_are_left_out_and_counted(teach, show, coco_file, caplog):
    teach(coco_file, "--output", "r")
    assert show("r")["classes"] == {"red": 3, "blue": 3}
    assert "crowds: 3" in caplog.text


def test_splits_of_class_folders_are_not_classes(teach, show, write_classes):
    write_classes(Path("ds/train"), red=3, blue=2)
    write_classes(Path("ds/test"), seed=3, red=1, blue=1)
    teach("ds", "--output", "r")
    assert show("r")["classes"] == {"blue": 2, "red": 3}


def test_spellings_of_a_name_are_one_class(teach, adefs, show, paint, coco_file):
    for seed, folder in enumerate(["ds/ani", "ds/Ani", "more/ANI"]):
        Path(folder).mkdir(parents=True)
        paint("red", seed).save(f"{folder}/a.png")
    teach("ds", "--output", "r")
    adefs("teach", "more", "--add-to", "r")
    assert show("r")["classes"] == {"Ani": 3}
    coco_file.write_text(coco_file.read_text().replace('"blue"', '"red"'))
    teach(coco_file, "--output", "ids")
    assert show("ids")["classes"] == {"red": 6}


def test_labels_find_their_own_images_or_ask(teach, adefs, coco_file):
    for folder in ("set/val", "set/images", "tie/a", "tie/b"):
        Path(folder).mkdir(parents=True)
        for n in range(3):
            image = Image.open(f"{n}.png")
            right = folder in ("set/val", "tie/a")
            (image if right else image.rotate(180)).save(f"{folder}/{n}.png")
    for n in range(3):
        Path(f"{n}.png").unlink()
    for top in ("set", "tie"):
        shutil.copy(coco_file, f"{top}/val.json")
    assert teach("set/val.json", "--output", "r")[0] == 0
    assert adefs("predict", "r", "set/val/0.png", "--box", "20,7,50,38")[1].count(": red") == 1
    status, _, message = teach("tie/val.json", "--output", "other")
    assert (status, "--images" in message) == (2, True)


@pytest.mark.parametrize(
    ("box", "form"), [([100, 20, 150, 55], "corners"), ([0.6, 0.6, 0.5, 0.5], "fractions")]
)
def test_boxes_in_another_form_are_refused(box, form, teach, adefs, recogniser_file, coco_file):
    content = json.loads(coco_file.read_text())
    for annotation in content["annotations"]:
        annotation["bbox"] = box
    coco_file.write_text(json.dumps(content))
    for status, _, message in (
        teach(coco_file, "--output", "r"),
        adefs("predict", recogniser_file, coco_file),
    ):
        assert (status, form in message) == (2, True), message


def test_boxes_on_the_stored_pixels_of_a_turned_photo(adefs, recogniser_file, coco_file):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3  # upside down, so that the boxes fit either way
    for n in range(3):
        Image.open(f"{n}.png").save(f"{n}.png", exif=exif)
    command = "predict", recogniser_file, coco_file, "--unknown-below", 0
    status, _, message = adefs(*command)
    assert (status, "--boxes-on" in message) == (2, True)
    for answer, first in (("stored", "red"), ("upright", "blue")):
        assert f": {first}" in adefs(*command, "--boxes-on", answer)[1].splitlines()[0]


def test_deep_images_get_the_answers_of_8_bits(adefs, recogniser_file, paint):
    grey = np.array(paint("green").convert("L"))
    grey[0, 0] = 255
    Image.fromarray(grey).save("8.png")
    Image.fromarray((grey * (1023 / 255)).round().astype(np.uint16)).save("10.tif")
    Image.fromarray(grey.astype(np.float32) / 255).save("float.tif")
    adefs("predict", recogniser_file, "8.png", "10.tif", "float.tif", "--output", "out.json")
    eight, *others = (item["familiarity"] for item in json.loads(Path("out.json").read_text()))
    assert others == pytest.approx([eight] * 2, abs=1e-4)


def test_a_cut_off_pillow_image_is_a_user_error(recogniser, paint):
    paint("red").save("cut.png")
    os.truncate("cut.png", 900)
    with pytest.raises(UserError, match="damaged"):
        recogniser.predict(Image.open("cut.png"))


def test_lvis_names_its_files_in_their_urls(teach, show, coco_file):
    content = json.loads(coco_file.read_text())
    Path("val2017").mkdir(parents=True)
    for image in content["images"]:
        path = Path(image["file_name"]).rename(f"val2017/{image['id']:012}.png")
        image.update(file_name=f"COCO_val2014_{image['id']:012}.png", coco_url=f"http://x/{path}")
    coco_file.write_text(json.dumps(content))
    assert teach(coco_file, "--output", "r")[0] == 0
    assert show("r")["classes"] == {"red": 3, "blue": 3}


def test_two_additions_at_once_are_both_kept(recogniser_file, show, paint):
    shutil.copy(recogniser_file, "r")
    for seed, name in enumerate(["one", "two"], 20):
        Path(f"{name}/{name}").mkdir(parents=True)
        paint("red", seed).save(f"{name}/{name}/a.png")
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(main, [["teach", name, "--add-to", "r"] for name in ("one", "two")]))
    assert {"one", "two"} < show("r")["classes"].keys()


def test_adding_goes_through_a_link_and_clears_what_a_kill_left(
    adefs, recogniser_file, show, write_classes
):
    Path("private").mkdir(parents=True)
    target = Path(shutil.copy(recogniser_file, "private/r"))
    target.chmod(0o600)
    Path("link").symlink_to(target)
    Path("private/.r.99999999.partial").touch()
    assert adefs("teach", write_classes(Path("more"), seed=9, blue=1), "--add-to", "link")[0] == 0
    assert (Path("link").is_symlink(), target.stat().st_mode & 0o777) == (True, 0o600)
    assert (show(target)["classes"]["blue"], list(target.parent.iterdir())) == (2, [target])


def test_adding_under_another_class_corrects_the_label(
    teach, adefs, show, examples, coco_file, caplog
):
    teach(examples, "--output", "r")
    adefs("teach", coco_file, "--add-to", "r")
    Path("fix/green").mkdir(parents=True)
    shutil.copy(examples / "red/1.png", "fix/green/renamed.png")
    assert "New examples: 0" in adefs("teach", "fix", "--add-to", "r")[1]
    content = json.loads(coco_file.read_text())
    content["annotations"][0].update(category_id=3, bbox=[19.9, 7, 50.2, 38])  # rounded on its way
    coco_file.write_text(json.dumps(content))
    assert "New examples: 0" in adefs("teach", coco_file, "--add-to", "r")[1]
    assert show("r")["classes"] == {"blue": 5, "green": 3, "red": 5}
    assert "1.png: was red, now green" in caplog.text
    assert "0.png [20, 7, 50, 38]: was red, now blue" in caplog.text


@pytest.fixture(scope="module")
def birds(real_data):
    """A recogniser of four species from one photo each, their photos, and others to ask about."""
    folders = sorted((real_data / "CUB_200_2011/images").iterdir())[0::3]
    photos = {folder.name: sorted(folder.iterdir()) for folder in folders}
    firsts = {name: paths[0] for name, paths in photos.items()}
    recogniser = Recogniser.teach(firsts, preset="predict-only")
    return recogniser, photos, {name: paths[-3:] for name, paths in photos.items()}


def test_real_bursts_and_a_growing_class_do_no_harm(birds, adefs, real_data):
    recogniser, photos, asked = birds
    recogniser.save("r")
    for name, paths in asked.items():
        Path(f"asked/{name}").mkdir(parents=True)
        for path in paths:
            shutil.copy(path, f"asked/{name}")

    def right():
        classes = json.loads(adefs("evaluate", "r", "asked", "--json")[1])["classes"]
        return [score["right"] for score in classes.values()]

    before = right()
    for name, paths in photos.items():
        Path(f"bursts/{name}").mkdir(parents=True)
        image = Image.open(paths[0])
        for n in range(1, 4):
            shifted = image.crop((n * image.width // 100, 0, image.width, image.height))
            shifted.save(f"bursts/{name}/{n}.png")
    assert "with their original: 12" in adefs("teach", "bursts", "--add-to", "r")[1]
    assert sum(right()) >= sum(before) >= 10
    (grown := Path("grown", next(iter(photos)))).mkdir(parents=True)
    for path in next(iter(photos.values()))[1:9]:
        shutil.copy(path, grown)
    adefs("teach", "grown", "--add-to", "r")
    assert sum(right()[1:]) >= sum(before[1:])
    assert "unknown" in adefs("predict", "r", min((real_data / "coco").rglob("*.jpg")))[1]


@pytest.mark.parametrize(
    ("export", "format", "classes"),
    [("aquarium", "yolo", 7), ("chess", "coco", 12), ("bccd", "voc", 3)],
)
def test_a_round_trip_on_a_real_export(export, format, classes, real_data, teach, adefs, show):
    """With a tiny model: it is the files that are tested."""
    folder, suffix = real_data / "finding" / export, ".json" * (format == "coco")
    assert teach(folder, "--shots", 2, "--output", "r")[0] == 0
    assert list(show("r")["classes"].values()) == [2] * classes
    listed = open_photos(folder, "teach").classes
    assert format != "yolo" or Recogniser.load("r").labels == listed
    others = open_photos(folder, "evaluate").read_all()[:3]
    names = {segment.name for image in others for segment in image.segments}
    write_labels(Path(f"others{suffix}"), format, others, sorted(names))
    command = "predict", "r", f"others{suffix}", "--unknown-below", 0, "--output"
    assert adefs(*command, f"back{suffix}", "--format", format)[0] == 0
    assert adefs(*command, "said.json")[0] == 0
    said = [(item["label"], *item["box"]) for item in json.loads(Path("said.json").read_text())]
    back = open_photos(f"back{suffix}", "teach").read_all()
    assert sorted((s.name, *s.box) for image in back for s in image.segments) == sorted(said)
    given = sorted(segment.box for image in others for segment in image.segments)
    assert sorted(item[1:] for item in said) == given
