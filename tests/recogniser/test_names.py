import json
import shutil

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch
import yaml
from torch.nn import functional as F

from adefs_d2 import Recogniser, UserError
from adefs_d2.fewshot.classifiers import prior
from adefs_d2.recogniser.fitting import fit_head

COLOURS = ["red", "green", "blue"]


@pytest.fixture(scope="module")
def write_config(configs, tmp_path_factory):
    def write(*encoders):
        path = tmp_path_factory.mktemp("names") / "config.yaml"
        settings = {"_BASE_": str(configs["region_box"]), "MODEL": {"ENCODERS": list(encoders)}}
        path.write_text(yaml.safe_dump(settings))
        return path

    return write


@pytest.fixture(scope="module")
def config(write_config, tiny_siglip):
    return write_config(tiny_siglip)


@pytest.fixture(scope="module")
def colour_vectors(config, paint):
    """Text vectors that fit the stand-in's pictures of each colour, at SigLIP's usual cosines."""
    seen = {colour: [paint(colour, 50 + n) for n in range(4)] for colour in COLOURS}
    examples = Recogniser.teach(seen, config=config).examples
    members = F.one_hot(examples.classes).float()
    means = members.T @ examples.tensors["encoded"] / 4
    return dict(zip(examples.labels, torch.linalg.pinv(means).T, strict=True))


@pytest.fixture
def texts(colour_vectors, monkeypatch):
    """Every text that is embedded. The text tower knows the colour that a text ends in."""
    asked = []

    def embed_classes(model, phrases):
        asked.extend(own[0] for own in phrases)
        nothing = torch.zeros_like(colour_vectors["red"])
        return 0.12 * torch.stack([colour_vectors.get(p[0].split()[-1], nothing) for p in phrases])

    monkeypatch.setattr("adefs_d2.recogniser.names.embed_classes", embed_classes)
    return asked


@pytest.fixture
def taught(config, paint, texts):
    """One class by its name, one by its description, and one without examples."""
    examples = {"red": [paint("red"), paint("red", 1, (40, 40))], "SKU-1": [paint("green")]}
    return Recogniser.teach(examples, config=config, descriptions={"sku-1": "a green", "blue": ""})


def chances(recogniser, images):
    return [{g.label: g.probability for g in item.top} for item in recogniser.predict(images)]


def test_a_class_without_examples_is_predicted_and_leaves_the_others_theirs(taught, paint):
    assert taught.labels == ["red", "SKU-1", "blue"] and taught.untaught == ["blue"]
    predictions = taught.predict([paint(colour, 9) for colour in COLOURS])
    assert [item.top[0].label for item in predictions] == taught.labels
    assert predictions[2].label == "blue"  # though it is like no example
    assert sum(guess.probability for guess in predictions[2].top) == pytest.approx(1, abs=1e-4)


def test_a_misleading_name_without_examples_does_not_take_a_taught_class(config, paint, texts):
    examples = {"a": [paint("red")], "b": [paint("green")]}
    recogniser = Recogniser.teach(examples, config=config, descriptions={"c": "red"})
    assert recogniser.predict(paint("red", 9))[0].top[0].label == "a"


@pytest.mark.parametrize(
    ("descriptions", "trust"),
    [
        ({}, 1),
        ({"red": "green", "green": "blue", "blue": "red"}, 0),
        (dict.fromkeys(COLOURS, "x"), 0),
    ],
)
def test_one_example_a_class_decides_on_the_names(descriptions, trust, config, paint, texts):
    examples = {colour: [paint(colour)] for colour in COLOURS}
    named = Recogniser.teach(examples, config=config, descriptions=descriptions)
    assert named.show().trust == dict.fromkeys(COLOURS, trust)
    plain, image = Recogniser.teach(examples, config=config), paint("blue", 3, (30, 90))
    vectors = plain.examples.tensors.values()
    odds, plain_odds = (item.head(*vectors)[0].log() for item in (named, plain))
    assert torch.equal(odds, plain_odds) == (trust == 0)
    assert named.predict(image)[0].top[0].label == "blue"


def test_the_head_adds_the_benchmark_s_prior(recogniser):
    random = torch.Generator().manual_seed(0)
    examples, names = recogniser.examples, F.normalize(torch.randn(3, 64, generator=random))
    encoded = 0.1 * names[examples.classes] + 0.01 * torch.randn(7, 64, generator=random)
    examples = examples.of(examples.items, {**examples.tensors, "encoded": encoded})
    head = fit_head(examples, recogniser.unrelated, names)
    added, cosines = encoded @ head.prior.slopes.T, encoded @ names.T
    expected = prior.WEIGHT * (cosines - cosines.mean(dim=1, keepdim=True))
    sharpness = added.norm() / expected.norm()
    assert 2 < sharpness < 200
    torch.testing.assert_close(added, sharpness * expected, atol=1e-4, rtol=0)


def test_the_file_needs_no_model_and_holds_no_text_tower(
    write_config, tiny_siglip, examples, paint, tmp_path
):
    folder = shutil.copytree(tiny_siglip, tmp_path / "siglip")
    config, images = write_config(str(folder)), [paint(colour, 9) for colour in COLOURS]
    taught = Recogniser.teach(examples, config=config, descriptions={"pink": "a pink patch"})
    taught.save(tmp_path / "r")
    shutil.rmtree(folder)
    assert not any("token" in name for name in safetensors.torch.load_file(tmp_path / "r"))
    loaded = Recogniser.load(tmp_path / "r")
    assert chances(loaded, images) == chances(taught, images)

    assert loaded.add({"red": [paint("red", 20)]}) == 1
    loaded.edit(rename={"pink": "rose"}, remove_classes="green")
    with pytest.raises(UserError, match="Could not load"):
        loaded.edit(rename={"red": "scarlet"})
    assert set(loaded.labels) == {"red", "blue", "rose"}


def test_names_follow_their_classes_through_changes(taught, texts, paint):
    texts.clear()
    taught.edit(rename={"SKU-1": "crate", "blue": "navy blue"})
    assert taught.labels == ["red", "crate", "navy blue"] and texts == ["navy blue"]
    assert taught.names.descriptions == {"crate": "a green"}
    taught.use_names({"Navy Blue": "dark blue", "pink": "", "grey": ""})
    taught.add({"NAVY blue": [paint("blue")]})
    assert taught.show().classes == {"red": 2, "crate": 1, "NAVY blue": 1, "pink": 0, "grey": 0}
    assert taught.names.descriptions["NAVY blue"] == "dark blue"
    taught.edit(remove_classes=["pink"], merge={"crate": "red"})
    assert taught.labels == ["red", "NAVY blue", "grey"]
    assert taught.names.phrases("red") == ("red",)
    taught.edit(relabel={taught.examples.items[-1].id: "GREY"})
    assert taught.labels == ["red", "grey"] and not taught.untaught


def test_onnx_has_the_prior_and_the_classes_without_examples(taught, paint, tmp_path):
    taught.export(tmp_path / "r.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "r.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"]) == taught.labels
    image = np.hstack([paint(colour, 9) for colour in COLOURS])
    boxes = [[0, 0, 80, 60], [80, 0, 80, 60], [160, 0, 80, 60], [40, 5, 90, 50], [130, 9, 50, 40]]
    boxes += [[x, 0, 60, 60] for x in range(100, 180, 10)]  # from green into blue
    probabilities, familiarity = session.run(None, {"image": image, "boxes": np.float32(boxes)})
    expected = taught.predict(image, boxes)
    for row, prediction in zip(probabilities, expected, strict=True):
        own = {guess.label: guess.probability for guess in prediction.top}
        assert dict(zip(taught.labels, row, strict=True)) == pytest.approx(own, abs=5e-3)
    assert familiarity == pytest.approx([item.familiarity for item in expected], abs=5e-3)
    assert set(probabilities.argmax(axis=1)) == {0, 1, 2} and probabilities.max(axis=1).min() < 0.95


def test_several_encoders_stand_side_by_side(
    write_config, tiny_siglip, examples, tmp_path, monkeypatch
):
    import timm

    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **o: create(name, **o))
    taught = Recogniser.teach(
        examples, config=write_config("test_vit", tiny_siglip), use_names=True
    )
    first, second = taught.examples.tensors["encoded"].split([24, 64], dim=1)
    torch.testing.assert_close(first.norm(dim=1), second.norm(dim=1))
    taught.save(tmp_path / "r")
    assert chances(Recogniser.load(tmp_path / "r"), examples) == chances(taught, examples)


@pytest.mark.usefixtures("in_scratch_folder", "texts")
def test_the_command_reads_a_table_and_shows_the_trust(adefs, show, config, examples, tmp_path):
    table = tmp_path / "names.csv"
    table.write_text('Name;Description\nred;"small, red"\npink;\n')
    flags = "--config-file", config, "--output", "r", "--descriptions", table
    status, printed, _ = adefs("teach", examples, *flags)
    assert status == 0 and "100%" in printed and "untested" in printed
    assert show("r")["classes"] == {"red": 4, "green": 2, "blue": 1, "pink": 0}
    assert show("r")["names"]["red"] == {"text": "small, red", "trust": 1}

    table.write_text("name,description\nred,\ngrey,a grey patch\n")
    assert adefs("teach", "--add-to", "r", "--descriptions", table)[0] == 0
    assert [show("r")["names"][name]["text"] for name in ("red", "grey")] == ["red", "a grey patch"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,text\nred,a\n", "needs a heading row"),
        ("name,description\n,a\n", "line 2: the row needs"),
        ("name,description\nred,a\nRED,b\n", "line 3: 'RED' already has"),
        ("name,description\n", "describes no class"),
        ("name,description\n" + "".join(f"{n},\n" for n in range(5001)), "past the limit"),
    ],
    ids=range(5),
)
def test_a_faulty_table_is_refused(content, message, teach, examples, tmp_path):
    (tmp_path / "t.csv").write_text(content)
    status, _, error = teach(
        examples, "--output", tmp_path / "r", "--descriptions", tmp_path / "t.csv"
    )
    assert status == 2 and message in error and not (tmp_path / "r").exists()


def test_names_are_refused_where_there_can_be_no_siglip_vectors(
    adefs, recogniser_file, examples, configs
):
    assert "anew with --use-names" in adefs("teach", "--add-to", recogniser_file, "--use-names")[2]
    assert "Give the examples" in adefs("teach", "--add-to", recogniser_file)[2]
    with pytest.raises(UserError, match="VIEW region"):
        Recogniser.teach(examples, config=configs["image"], use_names=True)


@pytest.mark.parametrize("lost", ["names.vectors", "examples.encoded", "encoders.0.head.probe"])
def test_a_damaged_file_is_refused(lost, taught, paint, tmp_path):
    taught.save(path := tmp_path / "r")
    with safetensors.safe_open(path, "pt") as file:
        metadata, tensors = file.metadata(), safetensors.torch.load(path.read_bytes())
    del tensors[lost]
    safetensors.torch.save_file(tensors, tmp_path / "damaged", metadata)
    with pytest.raises(UserError, match="damaged"):
        Recogniser.load(tmp_path / "damaged").predict(paint("red"))
