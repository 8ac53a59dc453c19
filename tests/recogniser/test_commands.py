import csv
import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from adefs_d2 import Recogniser
from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.engine.checkpoints import read_checkpoint
from adefs_d2.engine.weights import load_model
from adefs_d2.fewshot.extraction import extract
from adefs_d2.modeling.query_head import LinearScorer
from adefs_d2.recogniser.predictor import load_checkpoint

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def test_teach_reports_and_never_overwrites_unasked(teach, adefs, examples, paint, tmp_path):
    status, printed, _ = teach(examples, "--output", "r")
    assert status == 0
    assert "Leave-one-out accuracy: 100.0% (5 of 5)" in printed
    assert "count as one with their original: 1" in printed
    first = (tmp_path / "r").read_bytes()
    (tmp_path / "more/new").mkdir(parents=True)
    paint("blue", 8).save("more/new/a.png")
    for refused in (
        teach(examples, "--output", "r"),
        adefs("teach", "more", "--add-to", "r", "--output", "r"),
    ):
        assert refused[0] == 2
        assert "--overwrite" in refused[2]
    assert adefs("teach", "more", "--add-to", "r", "--output", "copy")[0] == 0
    assert (tmp_path / "r").read_bytes() == first
    assert "New examples: 1" in adefs("teach", "more", "--add-to", "r")[1]
    assert Recogniser.load("r").labels == ["blue", "green", "red", "new"]
    assert teach(examples, "--output", "r", "--overwrite")[0] == 0
    assert (tmp_path / "r").read_bytes() == first


def test_damaged_images_are_listed_together(teach, adefs, examples, tmp_path, caplog):
    folder = shutil.copytree(examples, tmp_path / "my photos é")
    (folder / "red/cut.png").write_bytes((folder / "red/0.png").read_bytes()[:900])
    for name in ("blue/empty.JPG", "blue/phone.HEIC", "red/._0.png", "red/notes.txt", ".DS_Store"):
        (folder / name).touch()
    status, _, message = teach(folder, "--output", "r")
    assert (status, (tmp_path / "r").exists()) == (2, False)
    assert all(text in message for text in ("3 of 10", "cut.png", "empty.JPG", "phone.HEIC"))
    assert teach(folder, "--output", "r", "--skip-damaged")[0] == 0
    assert "cut.png" in caplog.text
    assert adefs("predict", "r", folder)[0] == 2
    assert len(adefs("predict", "r", folder, "--skip-damaged")[1].splitlines()) == 7


def test_mistakes_in_teach(teach, adefs, examples, tmp_path):
    (tmp_path / "empty").mkdir()
    for message, (status, _, printed) in {
        "nowhere does not exist": teach("nowhere", "--output", "r"),
        "empty has no images": teach("empty", "--output", "r"),
        "outside any class": teach(examples / "red", "--output", "r"),
        "--output FILE": teach(examples),
        "is a folder": teach(examples, "--output", "empty"),
        "pass for, a checkpoint": teach(examples, "--output", "r.pth"),
        "not allowed with": teach(examples, "--add-to", "r"),
        "does not exist": adefs("teach", examples, "--output", "r", "--weights", "none.pth"),
        "this machine lacks": teach(examples, "--output", "r", "--device", "cuda:99"),
    }.items():
        assert (status, message in printed) == (2, True), printed


def test_mistakes_in_predict(adefs, recogniser_file, examples, coco_file):
    for message, arguments in {
        "none.jpg is missing": ["none.jpg"],
        "must end in .json or .csv": [examples, "--output", "out.txt"],
        "one of the inputs": [coco_file, "--output", "boxes.json", "--overwrite"],
        "exists": [examples, "--output", coco_file],
        "is a file": [examples, "--pictures", coco_file],
        "invalid box": [examples, "--box", "1,2,3"],
        "outside the 80x60": [examples, "--box", "100,0,5,5"],
        "its own boxes": [coco_file, "--box", "1,1,5,5"],
        "from 0 to 1": [examples, "--unknown-below", "5"],
    }.items():
        status, _, printed = adefs("predict", recogniser_file, *arguments)
        assert (status, message in printed) == (2, True), printed


def test_json_and_csv_keep_labels_as_text(adefs, configs, paint, coco_file, tmp_path):
    images = {"=1+1": paint("red"), "../x, é": paint("blue"), "a$_$": paint("green")}
    Recogniser.teach(images, config=configs["region"]).save("r")
    for name in ("out.json", "out.csv"):
        flags = "--output", name, "--top-k", 2, "--unknown-below", 0, "--pictures", f"{name} drawn"
        assert adefs("predict", "r", coco_file, *flags)[0] == 0
    records = json.loads((tmp_path / "out.json").read_text())
    assert [record["label"] for record in records] == ["=1+1", "../x, é"] * 3
    assert (records[1]["box"], len(records[1]["top"])) == ([100, 7, 50, 38], 2)
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert [row["label"] for row in rows] == ["'=1+1", "../x, é"] * 3
    assert float(rows[1]["probability_2"]) == records[1]["top"][1]["probability"]


def test_pictures_of_one_name_do_not_collide(adefs, recogniser_file, examples, tmp_path):
    arguments = "predict", recogniser_file, examples, "--pictures", "drawn"
    assert adefs(*arguments, "--box", "20,20,40,30", "--unknown-below", 0)[0] == 0
    assert len(list((tmp_path / "drawn").iterdir())) == 7
    pictures = [np.array(Image.open(f"drawn/0{n}.labelled.jpg")) for n in ("", "-2", "-3")]
    assert [picture[180, 240].argmax() for picture in pictures] == [2, 1, 0]  # blue, green, red
    # Enlarged six times, the box's bottom edge is a line in the class's colour on the grey noise.
    assert all(np.ptp(picture[299, 130:350], axis=1).min() > 60 for picture in pictures)
    assert "--overwrite" in adefs(*arguments)[2]


def test_a_trained_checkpoint_teaches(adefs, tiny_run, examples):
    weights = tiny_run / "model_final.pth"
    assert adefs("teach", examples, "--weights", weights, "--output", "r")[0] == 0
    trunk = Recogniser.load("r").encoder.model.backbone.state_dict()
    stored = read_checkpoint(weights).weights
    assert all(torch.equal(stored[f"backbone.{name}"], trunk[name]) for name in trunk)


def test_the_finetuned_model_predicts_as_evaluation_does(adefs, tiny_run, benchmark_folder):
    path, benchmark = tiny_run / "model_fewshot.pth", Benchmark(benchmark_folder)
    checkpoint, regions = read_checkpoint(path), benchmark.regions_in("novel_test")[:1]
    stored = checkpoint.content["novel_classifier"]
    vectors = extract(*load_model(checkpoint.config())[:2], benchmark, regions).query
    scores = LinearScorer(**stored["state"])(vectors)[0].softmax(dim=0)
    image = benchmark.image_path(benchmark.images[benchmark.regions["image"][regions[0]]])
    predictor = load_checkpoint(path, None)
    predictor.encoder.box_growth = 1
    (found,) = predictor.predict(image, [benchmark.annotations[regions[0]].crop_box], top_k=99)
    expected = dict(zip(stored["class_names"], scores.tolist(), strict=True))
    assert {item.label: item.probability for item in found.top} == pytest.approx(expected, abs=1e-3)
    assert adefs("predict", path, image)[0] == 0


def test_the_finetuned_model_rejects_strangers_unless_it_is_an_old_one(
    adefs, tiny_run, benchmark_folder, caplog
):
    path, benchmark = tiny_run / "model_fewshot.pth", Benchmark(benchmark_folder)
    predictor, members = load_checkpoint(path, None), []
    for region in benchmark.regions_in("novel_test")[::4]:
        image = benchmark.image_path(benchmark.images[benchmark.regions["image"][region]])
        members += predictor.predict(image, [benchmark.annotations[region].bbox])
    assert np.mean([item.label is None for item in members]) < 0.15
    Image.new("RGB", (64, 64), "magenta").save("stranger.png")
    assert "unknown" in adefs("predict", path, "stranger.png")[1]

    content = torch.load(path)
    del content["novel_classifier"]["familiarity"]
    torch.save(content, "old.pth")
    assert "familiarity 1.00" in adefs("predict", "old.pth", "stranger.png")[1]
    assert "never calls an object unknown" in caplog.text


def test_a_recogniser_needs_no_cache_folder(adefs, examples, configs, tmp_path, monkeypatch):
    (tmp_path / "a file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a file"))
    frozen = f"_BASE_: {configs['region']}\nMODEL: {{BACKBONE: {{FROZEN: True}}}}"
    (tmp_path / "frozen.yaml").write_text(frozen)
    assert adefs("teach", examples, "--output", "r", "--config-file", "frozen.yaml")[2] == ""
    assert adefs("predict", "r", examples)[0] == 0
