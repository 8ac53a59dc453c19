import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer

from adefs_d2.benchmark.build import BuildOptions, build_benchmark
from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.engine.checkpoints import read_checkpoint
from adefs_d2.engine.evaluate import finetune_and_evaluate, validate_checkpoint
from adefs_d2.engine.weights import load_model
from adefs_d2.fewshot.extraction import extract
from adefs_d2.modeling import RegionClassifier
from adefs_d2.modeling.query_head import LinearScorer


class Touches:
    """Unpickling this would create the file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture
def refusal(adefs, tiny_arguments, tmp_path):
    """The message with which `adefs fewshot` refuses these settings."""

    def run(*overrides):
        status, _, message = adefs("fewshot", *tiny_arguments(tmp_path / "out", *overrides))
        assert status == 2
        assert not (tmp_path / "out" / "fewshot.json").exists()
        return message

    return run


@pytest.mark.parametrize("name", ["model.pkl", "model.pth"])
def test_a_strangers_checkpoint_runs_no_code(refusal, tmp_path, name):
    content = {"model": Touches(tmp_path / "touched")}
    with (tmp_path / name).open("wb") as stream:
        (pickle.dump if name.endswith("pkl") else torch.save)(content, stream)
    assert name in refusal("MODEL.WEIGHTS", tmp_path / name)
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda c: c["model"].pop("backbone.layers.0.conv1.weight"), "conv1.weight is missing"),
        (lambda c: c["model"].update({"backbone.extra": torch.ones(1)}), "extra is unexpected"),
        (lambda c: c["model"].update({"backbone.mean": torch.ones(2)}), "has shape [2]"),
        (lambda c: c.update(format_version=2), "Upgrade adefs_d2"),
        (lambda c: c.pop("format_version"), "adefs did not write it"),
        (lambda c: c.pop("labels"), "is damaged"),
    ],
)
def test_weights_that_do_not_fit_are_an_error(refusal, tiny_run, tmp_path, change, cause):
    content = torch.load(tiny_run / "model_final.pth")
    change(content)
    torch.save(content, tmp_path / "changed.pth")
    assert cause in refusal("MODEL.WEIGHTS", tmp_path / "changed.pth")


def test_a_truncated_or_absent_checkpoint_is_named(refusal, tiny_run, tmp_path):
    assert "does not exist" in refusal("MODEL.WEIGHTS", tmp_path / "cut.pth")
    (tmp_path / "cut.pth").write_bytes((tiny_run / "model_final.pth").read_bytes()[:5000])
    assert "cut.pth is damaged" in refusal("MODEL.WEIGHTS", tmp_path / "cut.pth")


def test_other_strides_are_refused_although_the_shapes_fit(refusal, tiny_run):
    strides = ("MODEL.RESNETS.STAGE_STRIDES", "1,1,2,1")
    assert "STAGE_STRIDES was" in refusal("MODEL.WEIGHTS", tiny_run / "model_final.pth", *strides)


def test_an_untrained_trunk_is_evaluated_only_on_request(refusal, adefs, tiny_arguments, tmp_path):
    assert "FEWSHOT.ALLOW_UNTRAINED" in refusal()
    status, printed, _ = adefs(
        "fewshot", *tiny_arguments(tmp_path, "FEWSHOT.ALLOW_UNTRAINED", True)
    )
    assert (status, "untrained weights" in printed) == (0, True)


def test_classes_that_were_trained_on_are_not_novel(
    refusal, adefs, tiny_arguments, tiny_run, scenes, tmp_path
):
    build_benchmark(scenes, tmp_path / "b", BuildOptions(base_min=55, novel_min=7, workers=1))
    settings = ("MODEL.WEIGHTS", tiny_run / "model_final.pth", "DATASETS.ROOT", tmp_path / "b")
    assert "trained on classes that are novel" in refusal(*settings)
    arguments = tiny_arguments(tmp_path / "next", *settings, "MODEL.LOAD_TRUNK_ONLY", True)
    assert "trained on classes that are novel" in adefs("train", *arguments)[2]


def test_a_trunk_carries_over_to_other_base_classes_on_request(
    adefs, tiny_arguments, tiny_run, weights_of, tmp_path
):
    settings = ("MODEL.WEIGHTS", tiny_run / "model_final.pth", "DATASETS.CLASS_SHARE", 0.5)
    arguments = tiny_arguments(tmp_path, *settings, "MODEL.BACKBONE.FROZEN", True)
    assert "MODEL.LOAD_TRUNK_ONLY" in adefs("train", *arguments)[2]
    assert adefs("train", *arguments, "MODEL.LOAD_TRUNK_ONLY", True)[0] == 0
    before, after = weights_of(tiny_run), weights_of(tmp_path)
    assert all(torch.equal(before[key], after[key]) for key in after if key.startswith("backbone"))
    assert len(read_checkpoint(tmp_path / "model_final.pth").provenance.trained_classes) == 14


def test_the_finetuned_checkpoint_gives_the_first_trials_accuracy(tiny_run, benchmark_folder):
    checkpoint, benchmark = (
        read_checkpoint(tiny_run / "model_fewshot.pth"),
        Benchmark(benchmark_folder),
    )
    novel, regions = checkpoint.content["novel_classifier"], benchmark.regions_in("novel_test")
    features = extract(*load_model(checkpoint.config())[:2], benchmark, regions).query
    guesses = LinearScorer(**novel["state"])(features).argmax(dim=1).tolist()
    right = [
        novel["class_ids"][guess] == item.category_id
        for guess, item in zip(guesses, (benchmark.annotations[r] for r in regions), strict=True)
        if item.id not in novel["support_region_ids"]
    ]
    rows = json.loads((tiny_run / "fewshot.json").read_text())["results"]
    row = next(
        r for r in rows if (r["split"], r["protocol"], r["shots"]) == ("novel_test", "paper", 5)
    )
    assert 100 * sum(right) / len(right) == pytest.approx(row["top1_by_trial"][0], abs=1e-3)


def test_other_results_in_the_folder_are_kept(adefs, tiny_arguments, tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    earlier = json.loads((run / "fewshot.json").read_text())
    arguments = tiny_arguments(run, "MODEL.WEIGHTS", run / "model_final.pth", "FEWSHOT.SHOTS", 2)
    assert "earlier results are kept" in adefs("fewshot", *arguments)[1]
    assert "earlier results are kept" not in adefs("fewshot", *arguments)[1]
    assert json.loads((run / "fewshot.1.json").read_text()) == earlier


def test_detectron2s_checkpointer_reads_our_files(tiny_run, tiny_config, weights_of):
    model = RegionClassifier(tiny_config("SUPERVISION.SOURCES", "attributes"))
    DetectionCheckpointer(model).load(str(tiny_run / "model_final.pth"))
    torch.testing.assert_close(dict(model.state_dict()), weights_of(tiny_run))


def test_a_checkpoint_of_format_1_gives_the_figures_that_it_gave(tmp_path):
    stored = Path(__file__).parents[1] / "fixtures" / "v1"
    answers = json.loads((stored / "checkpoint_answers.json").read_text())
    settings = {
        "DATASETS.ROOT": stored / "benchmark",
        "OUTPUT_DIR": tmp_path,
        "MODEL.DEVICE": "cpu",
    }
    settings |= {"SUPERVISION.SOURCES": "fcn,attributes", "FEWSHOT.CLASSIFIERS": "ridge"}
    settings |= {"FEWSHOT.SHOTS": 1, "FEWSHOT.TRIALS": 3}
    cfg = read_checkpoint(stored / "checkpoint.pth").config(settings)
    figures = validate_checkpoint(cfg)
    assert {name: figures[name] for name in answers["base_val"]} == pytest.approx(
        answers["base_val"], abs=0.1
    )
    rows = finetune_and_evaluate(cfg).results
    assert [row.top1 for row in rows] == pytest.approx(answers["top1"])


def test_validation_regions_that_another_build_trained_on_are_refused(
    adefs, tiny_arguments, tiny_run, scenes, tmp_path
):
    options = BuildOptions(base_min=25, novel_min=7, workers=1, seed=1)
    build_benchmark(scenes, tmp_path / "reseeded", options)
    first, second = (Benchmark(folder) for folder in (tiny_arguments("")[3], tmp_path / "reseeded"))

    def places(benchmark, subset):
        items = (benchmark.annotations[region] for region in benchmark.regions_in(subset))
        return {(item.image_id, item.bbox) for item in items}

    seen = len(places(first, "base_train") & places(second, "base_val"))
    content = torch.load(tiny_run / "model_final.pth")
    del content["provenance"]["trained_regions"]
    torch.save(content, tmp_path / "unrecorded.pth")
    for weights, cause in [
        (tiny_run / "model_final.pth", f"trained on {seen} of the"),
        (tmp_path / "unrecorded.pth", "another build"),
    ]:
        arguments = tiny_arguments(tmp_path, "MODEL.WEIGHTS", weights)
        status, _, message = adefs(
            "train", "--eval-only", *arguments, "DATASETS.ROOT", second.folder
        )
        assert (status, cause in message) == (2, True), message
        assert adefs("train", "--eval-only", *arguments)[0] == 0
