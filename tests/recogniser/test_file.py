import json
import os
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch

from adefs_d2 import Recogniser, UserError
from adefs_d2.recogniser.file import METADATA_KEY

FIXTURES = Path(__file__).parents[1] / "fixtures/v1"


@pytest.fixture
def altered(recogniser_file, tmp_path):
    def write(change, source=recogniser_file):
        with safetensors.safe_open(source, "pt") as file:
            description = json.loads(file.metadata()[METADATA_KEY])
        tensors = safetensors.torch.load_file(source)
        change(description, tensors)
        metadata = {METADATA_KEY: json.dumps(description)}
        safetensors.torch.save_file(tensors, tmp_path / "altered", metadata)
        return tmp_path / "altered"

    return write


def test_format_1_opens_and_gives_its_stored_answers():
    answers = json.loads((FIXTURES / "recogniser_answers.json").read_text())
    loaded = Recogniser.load(FIXTURES / "recogniser.safetensors")
    boxes = [answer["box"] for answer in answers]
    predictions = loaded.predict(FIXTURES / "recogniser_scene.png", boxes)
    assert len(answers) > 2
    for prediction, answer in zip(predictions, answers, strict=True):
        assert prediction.familiarity == pytest.approx(answer["familiarity"], abs=2e-3)
        found = {guess.label: guess.probability for guess in prediction.top}
        assert found == pytest.approx(answer["probabilities"], abs=2e-3)
    assert loaded.add({"scene": FIXTURES / "recogniser_scene.png"}) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d, t: d.update(format_version=2, mix=[]), "version 2.*Upgrade"),
        (lambda d, t: d.pop("format_version"), "adefs did not write it"),
        (lambda d, t: d.update(mix="other"), "damaged"),
        (lambda d, t: d["labels"].reverse(), "labels are not those"),
        (lambda d, t: d["examples"].pop(), "examples.pooled has shape"),
        (lambda d, t: d["settings"].update({"INPUT.REGION.SIZE": 10**6}), "REGION.SIZE"),
        (lambda d, t: t.pop("head.prototypes"), "head.prototypes is missing"),
        (lambda d, t: t["head.scorer.bias"].fill_(torch.nan), "not finite"),
    ],
)
def test_faults_are_named(altered, change, message):
    with pytest.raises(UserError, match=message):
        Recogniser.load(altered(change))


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_a_partial_file_does_not_open(recogniser_file, share, tmp_path):
    content = recogniser_file.read_bytes()
    (tmp_path / "partial").write_bytes(content[: int(share * len(content))])
    with pytest.raises(UserError, match="partial is damaged"):
        Recogniser.load(tmp_path / "partial")


def test_a_pickle_is_not_opened(tmp_path):
    torch.save({"format_version": 1}, tmp_path / "r.safetensors")
    with pytest.raises(UserError, match="not a recogniser"):
        Recogniser.load(tmp_path / "r.safetensors")


def test_a_pretrained_trunk_opens_without_a_download(
    examples, configs, altered, tmp_path, monkeypatch
):
    Recogniser.teach(examples, config=configs["region_vit"]).save(tmp_path / "vit")
    change = {"MODEL.TIMM.PRETRAINED": True, "MODEL.WEIGHTS": ""}
    path = altered(lambda d, t: d["settings"].update(change), tmp_path / "vit")
    create, downloads = timm.create_model, []

    def watched(name, pretrained, **options):
        downloads.append(pretrained)
        return create(name, **options)

    monkeypatch.setattr(timm, "create_model", watched)
    Recogniser.load(path)
    assert downloads == [False]


def test_a_full_disk_leaves_the_old_file(recogniser, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "r").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UserError, match="No space"):
        recogniser.save(tmp_path / "r", overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_file_names_no_folder_of_this_machine(recogniser_file, tmp_path_factory):
    assert bytes(tmp_path_factory.getbasetemp()) not in recogniser_file.read_bytes()
