"""`adefs predict` without torch, against the model in torch."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from adefs_d2 import Recogniser
from adefs_d2.common.files import file_checksum
from adefs_d2.modeling import frozen
from adefs_d2.recogniser import compiled


@pytest.fixture
def taught(adefs, examples, configs, tmp_path, monkeypatch):
    monkeypatch.setattr(frozen, "LEAST_WEIGHTS", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    path = tmp_path / "colours.safetensors"
    assert (
        adefs("teach", examples, "--output", path, "--config-file", configs["region_vit"])[0] == 0
    )
    return path


@pytest.fixture
def photos(paint, tmp_path):
    """Some are JPEGs that are large enough to be decoded at a lower scale."""
    (folder := tmp_path / "photos").mkdir()
    for n, (colour, side) in enumerate([("red", 60), ("green", 333), ("blue", 901)] * 3):
        paint(colour, n, (side, side + 30 * n)).save(folder / f"{n}.{'jpg' if n % 2 else 'png'}")
    return folder


def is_compiled(path):
    return compiled.CompiledRecogniser.load(file_checksum(path), 1, pytest.fail) is not None


def assert_as_in_torch(output, path, photos, monkeypatch, boxes=None):
    with monkeypatch.context() as patch:
        patch.setenv("ADEFS_RUNTIME", "torch")
        expected = Recogniser.load(path).predict(photos, boxes)
    records = json.loads(output.read_text())
    assert [(item["image"], item["label"]) for item in records] == [
        (item.image, item.label) for item in expected
    ]
    for record, item in zip(records, expected, strict=True):
        assert {guess["label"]: guess["probability"] for guess in record["top"]} == pytest.approx(
            {guess.label: guess.probability for guess in item.top}, abs=1e-3
        )
        assert record["familiarity"] == pytest.approx(item.familiarity, abs=1e-3)


def test_the_first_predict_after_teach_needs_no_torch(taught, photos, tmp_path, monkeypatch):
    boxes, output = [[3, 4, 20, 9], [0, 10, 58, 50]], tmp_path / "labels.json"
    command = [sys.executable, "-X", "importtime", "-m", "adefs_d2", "predict", taught, photos]
    options = [f"--box={x},{y},{width},{height}" for x, y, width, height in boxes]
    finished = subprocess.run(
        [*command, *options, "--output", output, "--device", "cpu"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.split("|")[-1].strip() for line in finished.stderr.splitlines()}
    assert "openvino" in imported
    assert not imported & {"torch", "detectron2", "timm", "scipy"}
    assert_as_in_torch(output, taught, photos, monkeypatch, boxes)


def test_huge_and_damaged_photos_keep_their_places(adefs, taught, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(compiled, "LARGE_PIXELS", 1_000_000)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    noise = np.random.default_rng(0).integers(0, 255, (200, 200, 3), dtype=np.uint8)
    Image.fromarray(noise).save(cut := photos / "4cut.jpg")
    cut.write_bytes(cut.read_bytes()[:3000])
    status, _, error = adefs("predict", taught, photos, "--output", tmp_path / "labels.json")
    assert (status, "4cut.jpg is damaged" in error) == (2, True)
    cut.unlink()
    assert_as_in_torch(tmp_path / "labels.json", taught, photos, monkeypatch)


def test_a_changed_file_never_gets_the_old_answers(adefs, taught, photos, tmp_path, monkeypatch):
    recogniser = Recogniser.load(taught)
    recogniser.edit(merge={"blue": "green"}, rename={"red": "rouge"})
    recogniser.save(taught, overwrite=True)
    assert not is_compiled(taught)
    for name in ("first.json", "second.json"):
        assert adefs("predict", taught, photos, "--output", tmp_path / name)[0] == 0
        assert is_compiled(taught)
        assert_as_in_torch(tmp_path / name, taught, photos, monkeypatch)


def test_any_part_of_the_cache_may_be_deleted(adefs, taught, photos, tmp_path):
    expected = adefs("predict", taught, photos / "0.png")
    entries = list((tmp_path / "cache").rglob("*.compiled"))
    for entry in entries:
        entry.unlink()
        assert adefs("predict", taught, photos / "0.png") == expected
    assert len(entries) == 5
    assert all(entry.exists() for entry in entries)
