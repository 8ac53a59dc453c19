import json
import os
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch

from adefs_d2 import Recogniser, UserError
from adefs_d2.recogniser.file import METADATA_KEY, Part

FIXTURES = Path(__file__).parents[1] / "fixtures"
SCENE, FORMAT_1 = FIXTURES / "v1/recogniser_scene.png", FIXTURES / "v1/recogniser.safetensors"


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


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_each_format_gives_its_stored_answers_also_when_saved_again(version, tmp_path):
    answers = json.loads((FIXTURES / version / "recogniser_answers.json").read_text())
    loaded = Recogniser.load(FIXTURES / version / "recogniser.safetensors")
    loaded.save(tmp_path / "again")
    assert len(answers) > 2
    for recogniser in (loaded, Recogniser.load(tmp_path / "again")):
        predictions = recogniser.predict(SCENE, [answer["box"] for answer in answers])
        for prediction, answer in zip(predictions, answers, strict=True):
            assert prediction.familiarity == pytest.approx(answer["familiarity"], abs=2e-3)
            found = {guess.label: guess.probability for guess in prediction.top}
            assert found == pytest.approx(answer["probabilities"], abs=2e-3)
    assert loaded.add({"scene": SCENE}) == 1


def test_a_damaged_file_of_format_1_is_named(altered):
    for change in (
        lambda d, t: t.pop("head.likeness"),
        lambda d, t: d["examples"][0].update(name="no box", is_whole_image=False),
    ):
        with pytest.raises(UserError, match="altered is damaged"):
            Recogniser.load(altered(change, FORMAT_1))


def test_parts_and_further_rows_follow_their_examples(recogniser_file, paint, tmp_path):
    loaded = Recogniser.load(recogniser_file)
    loaded.parts["extra"] = Part({"size": 3}, {"net.weight": torch.ones(3).half()})
    loaded.examples.tensors["numbers"] = torch.arange(7)
    loaded.save(tmp_path / "r")
    edited = Recogniser.load(tmp_path / "r")
    edited.edit(remove=["red/1.png"], remove_classes=["green"])
    edited.save(tmp_path / "r", overwrite=True)
    again = Recogniser.load(tmp_path / "r")
    assert again.examples.tensors["numbers"].tolist() == [0, 3, 5, 6]
    assert again.parts["extra"].settings == {"size": 3}
    assert again.parts["extra"].tensors["net.weight"].tolist() == [1, 1, 1]
    with pytest.raises(UserError, match="keeps numbers for each example"):
        again.add({"red": paint("red", 50)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d, t: d.update(format_version=3, mix=[]), "version 3.*Upgrade"),
        (lambda d, t: d.pop("format_version"), "adefs did not write it"),
        (lambda d, t: d.update(mix="other"), "damaged"),
        (lambda d, t: d["examples"][0].update(label="other"), "labels are not those"),
        (lambda d, t: d["examples"].pop(), "vectors do not fit"),
        (lambda d, t: t.pop("unrelated.pooled"), "vectors do not fit"),
        (lambda d, t: d["settings"].update({"INPUT.REGION.SIZE": 10**6}), "REGION.SIZE"),
        (lambda d, t: t.pop("head.familiarity.bias"), "head.familiarity.bias is missing"),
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
