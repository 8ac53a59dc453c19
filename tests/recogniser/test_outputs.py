import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import globox
import pytest

from adefs_d2.common.files import locked
from adefs_d2.recogniser.encoder import Encoder
from adefs_d2.sources import Journal, LabelledImage

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
READERS = {
    "coco": lambda: globox.AnnotationSet.from_coco("out.json"),
    "voc": lambda: globox.AnnotationSet.from_pascal_voc("out/Annotations"),
    "labelme": lambda: globox.AnnotationSet.from_labelme("out"),
    "yolo": lambda: globox.AnnotationSet.from_yolo_v5(
        "out/labels", image_folder="out/images", image_extension=".png"
    ).map_labels(dict(zip("012", Path("out/classes.txt").read_text().split(), strict=True))),
}


@pytest.fixture
def predict(adefs, recogniser_file):
    return lambda *arguments: adefs("predict", recogniser_file, *arguments)


@pytest.fixture
def photos(examples):
    """Seven, whose names repeat."""
    return shutil.copytree(examples, Path("photos"))


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def records(path="out.json"):
    return json.loads(Path(path).read_text())


@pytest.mark.parametrize("format", READERS)
def test_labels_open_elsewhere_and_teach_again(format, predict, teach, adefs, show, coco_file):
    output = "out.json" if format == "coco" else "out"
    assert predict(coco_file, "--output", output, "--format", format, "--unknown-below", 0)[0] == 0
    found = sorted((box.label, *box.ltwh) for box in READERS[format]().all_boxes)
    expected = [("blue", 100, 7, 50, 38)] * 3 + [("red", 20, 7, 50, 38)] * 3
    for (label, *box), (true_label, *true_box) in zip(found, expected, strict=True):
        assert (label, box) == (true_label, pytest.approx(true_box, abs=1))  # VOC counts from 1
    teach(coco_file, "--output", "r")
    assert "New examples: 0" in adefs("teach", output, "--add-to", "r")[1]
    assert show("r")["classes"] == {"red": 3, "blue": 3}


def test_coco_keeps_ids_and_leaves_out_unknown_objects(predict, coco_file):
    arguments = coco_file, "--output", "out.json", "--format", "coco", "--overwrite"
    predict(*arguments, "--unknown-below", 0)
    found = [(a["id"], a["category_id"], a["score"] > 0.5) for a in records()["annotations"]]
    assert found[:2] == [(0, 7, True), (1, 3, True)]
    assert "Unknown objects are not among" in predict(*arguments, "--unknown-below", 1)[1]
    assert (len(records()["images"]), records()["annotations"]) == (3, [])


def test_an_unreadable_photo_loses_no_other_result(predict, photos, monkeypatch):
    (photos / "empty.jpg").touch()
    read = LabelledImage.read

    def vanishing(image, scale):
        if image.name.endswith("3.png"):  # after it was checked
            os.truncate(image.source, 100)
        return read(image, scale)

    monkeypatch.setattr(LabelledImage, "read", vanishing)
    status, _, message = predict(photos, "--output", "out.json")
    assert (status, "empty.jpg" in message, "3.png" in message) == (2, True, True)
    assert len(records()) == 6
    assert predict(photos / "empty.jpg", "--output", "none.json")[0] == 2
    assert names_in(".") == ["out.json", "photos"]


@pytest.mark.parametrize("output", ["out.json", "out.csv"])
def test_an_interrupted_run_goes_on(output, predict, photos, monkeypatch, caplog):
    add, record, added, embedded = Journal.add, Encoder._record, [], []

    def interrupted(journal, *arguments):
        added.append(arguments)
        if len(added) == 5:  # its picture has been written
            raise KeyboardInterrupt
        add(journal, *arguments)

    monkeypatch.setattr(Journal, "add", interrupted)
    arguments = photos, "--output", output, "--pictures", "drawn", "--top-k", 1
    assert (predict(*arguments)[0], Path(output).exists()) == (130, False)
    assert "Repeat the command" in caplog.text
    monkeypatch.setattr(Encoder, "_record", lambda *both: embedded.append(both) or record(*both))
    status, printed, _ = predict(*arguments)
    assert (status, len(embedded), "had done: 4" in printed) == (0, 3, True)
    predict(photos, "--output", f"whole {output}", "--pictures", "all", "--top-k", 1)
    resumed, whole = (Path(name).read_text().splitlines() for name in (output, f"whole {output}"))
    assert [line[:22] for line in resumed] == [line[:22] for line in whole]  # not the last digits
    assert names_in("drawn") == names_in("all")
    assert not list(Path().glob(".*"))


def test_a_changed_recogniser_starts_anew(adefs, recogniser_file, photos, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    shutil.copy(recogniser_file, "r")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_disk)
        assert adefs("predict", "r", photos, "--output", "out.json")[0] == 2
    adefs("edit", "r", "--rename", "red", "ruby")
    assert "had done" not in adefs("predict", "r", photos, "--output", "out.json")[1]
    assert records()[-1]["label"] == "ruby"


def test_a_second_writer_of_one_output_is_refused(predict, teach, photos):
    with locked(Path("out.json")):
        for status, _, message in (
            predict(photos, "--output", "out.json"),
            teach(photos, "--output", "out.json"),
        ):
            assert (status, "Another process" in message) == (2, True)


@pytest.mark.parametrize("folder", ["photos/drawn", "photos"])
def test_its_own_pictures_are_not_labelled(folder, predict, photos):
    for _ in range(2):
        assert "(pictures: 7)" in predict(photos, "--pictures", folder)[1]
    assert len(predict(photos)[1].splitlines()) == 7


def test_outputs_that_would_do_harm_are_refused(predict, photos):
    for message, arguments in {
        "holds one of the inputs": ["--output", ".", "--format", "yolo", "--overwrite"],
        "needs --output": ["--format", "voc"],
        "must end in .csv": ["--output", "out.json", "--format", "csv"],
        "labelme": ["--output", "out", "--format", "other"],
        "lie outside": ["--output", "out", "--format", "voc", "--pictures", "out/drawn"],
    }.items():
        status, _, printed = predict(photos, *arguments)
        assert (status, message in printed) == (2, True), printed


def test_a_closed_pipe_ends_it_quietly(recogniser_file, examples):
    command = [sys.executable, "-m", "adefs_d2", "predict", recogniser_file, examples]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
