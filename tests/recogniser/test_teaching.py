import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from adefs_d2 import Recogniser, UserError
from adefs_d2.recogniser import examples as example_limits


def chances(recogniser, *arguments):
    (prediction,) = recogniser.predict(*arguments)
    return {guess.label: guess.probability for guess in prediction.top}


def test_importing_the_package_does_not_load_torch():
    code = "import sys, adefs_d2, adefs_d2.cli; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize("model", ["image", "region", "region_vit", "episodic"])
def test_teach_save_load_predict(model, examples, configs, paint, tmp_path):
    taught = Recogniser.teach(examples, config=configs[model])
    taught.save(tmp_path / "r.safetensors")
    images = [paint(colour, 50) for colour in ("red", "green", "blue")]
    predictions = Recogniser.load(tmp_path / "r.safetensors").predict(images, unknown_below=0)
    assert [item.label for item in predictions] == ["red", "green", "blue"]
    assert predictions == taught.predict(images, unknown_below=0)
    assert taught.examples.counts == {"blue": 1, "green": 2, "red": 4}
    assert taught.leave_one_out().accuracy == 1


def test_one_class_is_enough_and_a_stranger_keeps_its_nearest_class(configs, paint, tmp_path):
    Recogniser.teach({"red": paint("red")}, config=configs["region"]).save(tmp_path / "r")
    loaded = Recogniser.load(tmp_path / "r")
    member, stranger = loaded.predict([paint("red", 1), paint("blue")])
    assert (loaded.labels, member.label, stranger.label) == (["red"], "red", None)
    assert stranger.top[0].label == "red"
    assert "not known until there are two classes" in str(loaded.show())


def test_adding_without_the_old_images_equals_teaching_at_once(
    write_classes, configs, paint, tmp_path
):
    old = write_classes(tmp_path / "old", green=2, red=3)
    Recogniser.teach(old, config=configs["region"]).save(tmp_path / "r")
    shutil.rmtree(old)
    grown = Recogniser.load(tmp_path / "r")
    assert grown.add(write_classes(tmp_path / "new", seed=3, red=1, blue=2)) == 3
    everything = write_classes(tmp_path / "new", green=2, red=3)
    at_once, query = Recogniser.teach(everything, config=configs["region"]), paint("blue", 9)
    assert grown.labels == ["green", "red", "blue"]
    assert chances(grown, query) == pytest.approx(chances(at_once, query), abs=1e-4)
    assert grown.add(everything) == 0


def test_a_mislabelled_example_is_named(write_classes, configs, paint, tmp_path):
    folder = write_classes(tmp_path, red=4, blue=4)
    paint("blue", 9).save(folder / "red/stray.png")
    mistakes = Recogniser.teach(folder, config=configs["region"]).leave_one_out().mistakes
    assert [(item.name, guess) for item, guess in mistakes] == [("stray.png", "blue")]


def test_boxes_from_a_coco_file(coco_file, configs):
    taught = Recogniser.teach(coco_file, config=configs["region"])
    assert taught.examples.counts == {"red": 3, "blue": 3}
    found = [
        (item.annotation_id, item.label) for item in taught.predict(coco_file, unknown_below=0)
    ]
    assert found == [(10 * n + i, name) for n in range(3) for i, name in enumerate(["red", "blue"])]


def test_a_rotated_phone_jpeg_is_turned_upright_under_its_box(recogniser, paint, tmp_path):
    upright, exif = paint("green", 5, (600, 800)), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.rotate(90, expand=True).save(tmp_path / "IMG 1.JPG", exif=exif, quality=95)
    upright.save(tmp_path / "upright.jpg", quality=95)
    box = [[610, 20, 180, 200]]  # outside the stored pixels, which are 600 wide
    expected = pytest.approx(chances(recogniser, tmp_path / "upright.jpg", box), abs=0.02)
    assert chances(recogniser, tmp_path / "IMG 1.JPG", box) == expected
    assert chances(recogniser, Image.open(tmp_path / "IMG 1.JPG"), box) == expected


def test_greyscale_and_alpha(recogniser, paint, tmp_path):
    grey = paint("red").convert("L")
    grey.save(tmp_path / "grey.png")
    assert chances(recogniser, tmp_path / "grey.png") == chances(recogniser, grey.convert("RGB"))
    pixels = np.array(paint("red").convert("RGBA"))
    pixels[:, 40:, 3] = 0
    Image.fromarray(pixels).save(tmp_path / "alpha.png")
    pixels[:, 40:] = 255
    assert chances(recogniser, tmp_path / "alpha.png") == chances(recogniser, pixels[..., :3])


def test_composed_and_decomposed_accents_name_one_class(configs, paint):
    images = {"caf\u00e9": paint("red"), "cafe\u0301": paint("red", 1), "tea": [paint("blue")]}
    counts = Recogniser.teach(images, config=configs["region"]).examples.counts
    assert counts == {"caf\u00e9": 2, "tea": 1}


def test_the_limit_holds_over_additions_and_changes_nothing(
    recogniser_file, examples, paint, monkeypatch
):
    loaded = Recogniser.load(recogniser_file)
    monkeypatch.setattr(example_limits, "MAX_EXAMPLES", 7)
    with pytest.raises(UserError, match="8 examples are past a recogniser's limit of 7"):
        loaded.add({"new": paint("red", 77)})
    assert loaded.labels == ["blue", "green", "red"]
    monkeypatch.setattr(example_limits, "MAX_EXAMPLES", 6)
    with pytest.raises(UserError, match="limit of 6"):
        Recogniser.teach(examples, config="never opened.yaml")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros((9, 9, 3)),), "uint8"),
        ((np.zeros((3, 9, 9), np.uint8),), "height, width, 3"),
        ((Image.new("RGB", (9, 9)), [1, 1, 4, 4]), "list of"),
        ((Image.new("RGB", (9, 9)), [[20, 1, 4, 4]]), "outside the 9x9"),
        ((Image.new("RGB", (9, 9)), [[0.1, 0.1, 0.5, 0.5]]), "fractions"),
        ((Image.new("RGB", (9, 9)), [[float("nan"), 1, 4, 4]]), "needs a bbox"),
    ],
)
def test_wrong_arguments(recogniser, arguments, message):
    with pytest.raises(UserError, match=message):
        recogniser.predict(*arguments)


def test_no_boxes_give_no_predictions(recogniser, paint):
    assert recogniser.predict(paint("red"), np.zeros((0, 4))) == []


def test_the_callers_random_state_is_left_alone(examples, configs, recogniser_file):
    state = torch.get_rng_state()
    Recogniser.teach(examples, config=configs["region"])
    Recogniser.load(recogniser_file)
    assert torch.equal(torch.get_rng_state(), state)
