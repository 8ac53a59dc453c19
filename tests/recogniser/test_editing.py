import shutil
from pathlib import Path

import pytest

from adefs_d2 import Recogniser

FIXTURES = Path(__file__).parents[1] / "fixtures"
pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@pytest.fixture
def edit(adefs, recogniser_file):
    shutil.copy(recogniser_file, "r")
    return lambda *arguments: adefs("edit", "r", *arguments)


def test_a_suspicious_example_is_shown_and_corrected_without_the_images(
    teach, adefs, show, write_classes, paint, configs
):
    folder = write_classes(Path("ds"), red=4, blue=4)
    paint("blue", 9).save(folder / "red/stray.png")
    teach(folder, "--output", "r")
    (stray,) = show("r")["suspicious"]
    assert f"{stray['id']}  stray.png: red, taken for blue" in adefs("show", "r")[1]
    (folder / "red/stray.png").rename(folder / "blue/stray.png")
    expected = Recogniser.teach(folder, config=configs["region"]).predict(paint("green"))[0]
    shutil.rmtree(folder)
    assert "was red, now blue" in adefs("edit", "r", "--relabel", stray["id"], "BLUE")[1]
    assert (show("r")["classes"], show("r")["suspicious"]) == ({"blue": 5, "red": 4}, [])
    found = Recogniser.load("r").predict(paint("green"))[0]
    assert found.probability == pytest.approx(expected.probability, abs=1e-3)
    assert found.familiarity == pytest.approx(expected.familiarity, abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "classes"),
    [
        ("--remove 3.png green/0.png", "blue 1 green 1 red 3"),
        ("--remove blue/0.png", "green 2 red 4"),
        ("--relabel 3.png pink --relabel 2.png Pink", "blue 1 green 2 red 2 pink 2"),
        ("--rename red blue --rename blue red", "red 1 green 2 blue 4"),
        ("--rename red Red --relabel blue/0.png red", "green 2 Red 5"),
        ("--merge blue red --rename red warm", "green 2 warm 5"),
        ("--remove-class RED green", "blue 1"),
        ("--remove-class red --relabel 3.png blue", "blue 2 green 2"),
    ],
)
def test_changes(edit, show, arguments, classes):
    before = {item["id"] for item in show("r")["examples"]}
    assert edit(*arguments.split())[0] == 0
    after = show("r")
    assert " ".join(f"{name} {count}" for name, count in after["classes"].items()) == classes
    assert {item["id"] for item in after["examples"]} <= before


def test_a_mistake_or_a_copy_changes_nothing(edit, show, recogniser_file):
    for message, arguments in {
        "Name a change": "",
        "No example is called": "--remove 3.png none.png",
        "Give its id": "--remove 0.png",
        "There are: blue, green, red": "--rename pink rose",
        "merge them": "--rename red Blue",
        "conflict": "--merge red blue --remove-class blue",
        "twice": "--rename red a --rename red b",
        "leave no example": "--remove-class red green blue",
        "--overwrite": "--remove 3.png --output r",
    }.items():
        status, _, printed = edit(*arguments.split())
        assert (status, message in printed) == (2, True), printed
    assert edit("--remove-class", "red", "--output", "copy")[0] == 0
    assert list(show("copy")["classes"]) == ["blue", "green"]
    assert Path("r").read_bytes() == recogniser_file.read_bytes()


def test_one_image_under_two_classes_is_reported_and_can_be_settled(configs, paint, caplog):
    images = {"a": paint("red"), "b": [paint("red"), paint("blue")]}
    taught = Recogniser.teach(images, config=configs["region"])
    assert "image 0 as a and b" in caplog.text
    taught.edit(relabel={"image 0": "a"})
    assert taught.show().classes == {"a": 1, "b": 1}


def test_format_1_knows_its_photos_again_after_an_edit(adefs, show, caplog):
    """Release 0.1.0 taught the file these boxes, and the images of this folder that it saw."""
    folder = shutil.copytree(FIXTURES / "cases/jfif_skipped/examples", Path("examples"))
    shutil.copy(FIXTURES / "v1/recogniser_of_cases.safetensors", "r")
    boxes = FIXTURES / "cases/image_listed_twice/labels.json"
    before = Path("r").read_bytes()
    assert "New examples: 0" in adefs("teach", boxes, "--add-to", "r")[1]
    assert Path("r").read_bytes() == before
    assert adefs("edit", "r", "--merge", "disc", "block")[0] == 0
    assert "were taught" in adefs("evaluate", "r", boxes)[2]
    assert "New examples: 0" in adefs("teach", boxes, "--add-to", "r")[1]
    assert "Labels corrected: 3" in caplog.text
    adefs("teach", folder, "--add-to", "r")
    assert show("r")["classes"] == {"disc": 7, "block": 7}


def test_shots_draw_a_few_of_each_class(teach, show, examples):
    teach(examples, "--output", "r", "--shots", 2)
    assert show("r")["classes"] == {"blue": 1, "green": 2, "red": 2}
