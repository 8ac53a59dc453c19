import json
import math
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from adefs_d2 import register_benchmark
from adefs_d2.common.errors import UserError
from adefs_d2.engine.checkpoints import read_checkpoint
from adefs_d2.engine.curriculum import train
from adefs_d2.engine.solver import build_schedule
from adefs_d2.engine.weights import load_model
from adefs_d2.modeling.supervision.box import BoxRegression

EVERY_SOURCE = (
    "attributes,hierarchy,hierarchy_embedding,scene,parts,box,mask,fcn,stuff,object_background,"
    "rotation,patch_location"
)


def changed_copy(benchmark_folder, destination, change):
    shutil.copytree(benchmark_folder, destination)
    document = json.loads((destination / "annotations.json").read_text())
    change(document)
    (destination / "annotations.json").write_text(json.dumps(document))
    return destination


def shuffle_classes(document, subset):
    """Among the regions of one subset (None for novel ones). Their parts go with the class."""
    regions = [item for item in document["annotations"] if item.get("subset") == subset]
    labels = [(item["category_id"], item.get("parts", [])) for item in regions]
    random.Random(0).shuffle(labels)
    for region, (class_id, parts) in zip(regions, labels, strict=True):
        region.update(category_id=class_id, parts=parts)


def test_novel_and_validation_labels_never_reach_the_weights(
    tiny_config, benchmark_folder, assert_same_weights, weights_of, tmp_path
):
    def hide(document):
        shuffle_classes(document, None)
        shuffle_classes(document, "val")
        for category in document["categories"]:
            if category["split"] != "base":
                category.update(wordnet=["entity", "other"])
                category["attributes"] = [1 - value for value in category["attributes"]]

    settings = ["SUPERVISION.SOURCES", EVERY_SOURCE, "SOLVER.MAX_ITER", 10, "TEST.EVAL_PERIOD", 5]
    folders = [
        benchmark_folder,
        changed_copy(benchmark_folder, tmp_path / "hidden", hide),
        changed_copy(benchmark_folder, tmp_path / "control", lambda d: shuffle_classes(d, "train")),
    ]
    original, hidden, control = (tiny_config(*settings, "DATASETS.ROOT", f) for f in folders)
    for cfg in (original, hidden, control):
        train(cfg)
    assert_same_weights(original.OUTPUT_DIR, hidden.OUTPUT_DIR)
    with pytest.raises(AssertionError):
        assert_same_weights(original.OUTPUT_DIR, control.OUTPUT_DIR)


def test_the_fewshot_hook_logs_and_changes_nothing(tiny_config, assert_same_weights):
    states, runs = [], []
    for hook in (False, True):
        classifiers = ("FEWSHOT.CLASSIFIERS", "linear,ridge,relation", "FEWSHOT.BASE_PER_CLASS", 4)
        runs.append(tiny_config("FEWSHOT.HOOK", hook, "TEST.EVAL_PERIOD", 2, *classifiers))
        random.seed(0)
        np.random.seed(0)
        train(runs[-1])
        states.append((torch.rand(1).item(), random.random(), np.random.random()))
    assert states[0] == states[1]
    assert_same_weights(runs[0].OUTPUT_DIR, runs[1].OUTPUT_DIR)
    curves = EventAccumulator(runs[1].OUTPUT_DIR).Reload()
    for name in ("novel_val/ridge_5shot_top1", "base_val/top5", "loss_cls"):
        assert [point.step for point in curves.Scalars(name)] == [1, 3]


def test_the_best_checkpoint_has_the_best_base_val_top1(tiny_config, adefs):
    train(cfg := tiny_config("SOLVER.MAX_ITER", 12, "TEST.EVAL_PERIOD", 3))
    folder = Path(cfg.OUTPUT_DIR)
    lines = map(json.loads, (folder / "metrics.json").read_text().splitlines())
    curve = {line["iteration"]: line["base_val/top1"] for line in lines if "base_val/top1" in line}
    best = max(curve, key=curve.get)
    assert read_checkpoint(folder / "model_best.pth").content["iteration"] == best
    arguments = [
        "--config-file",
        folder / "config.yaml",
        "MODEL.WEIGHTS",
        folder / "model_best.pth",
    ]
    assert f"base_val/top1: {curve[best]:.2f}" in adefs("train", "--eval-only", *arguments)[1]


def test_a_curriculum_equals_its_stages_run_by_hand(tiny_config, assert_same_weights):
    train(whole := tiny_config("SUPERVISION.SOURCES", "fcn,box", "SUPERVISION.CURRICULUM", True))
    weights = ""
    for sources in ("", "fcn", "fcn,box"):
        train(stage := tiny_config("SUPERVISION.SOURCES", sources, "MODEL.WEIGHTS", weights))
        weights = f"{stage.OUTPUT_DIR}/model_final.pth"
    assert_same_weights(whole.OUTPUT_DIR, stage.OUTPUT_DIR)


def test_a_late_stage_that_the_data_cannot_supply_is_refused_at_the_start(
    tiny_config, benchmark_folder, tmp_path
):
    def drop_scenes(document):
        for image in document["images"]:
            del image["scene"]

    root = changed_copy(benchmark_folder, tmp_path / "benchmark", drop_scenes)
    sources = ("SUPERVISION.SOURCES", "box,scene", "SUPERVISION.CURRICULUM", True)
    cfg = tiny_config("DATASETS.ROOT", root, *sources)
    with pytest.raises(UserError, match="'scene' needs scene labels"):
        train(cfg)
    assert not list(Path(cfg.OUTPUT_DIR).rglob("*.pth"))


def test_a_run_is_never_overwritten_or_resumed_as_another(
    adefs, tiny_arguments, benchmark_folder, tmp_path
):
    run = tmp_path / "run"
    assert adefs("train", *tiny_arguments(run))[0] == 0
    before = (run / "model_final.pth").read_bytes()
    other_data = changed_copy(benchmark_folder, tmp_path / "b", lambda d: d["annotations"].pop())
    for flags, overrides, cause in [
        ([], [], "already holds a run"),
        (["--resume"], ["SOLVER.BASE_LR", 0.5], "SOLVER.BASE_LR was 0.02 and is now 0.5"),
        (["--resume"], ["SUPERVISION.SOURCES", "box"], "SUPERVISION.SOURCES was []"),
        (["--resume"], ["DATASETS.ROOT", other_data], "other data"),
    ]:
        status, _, message = adefs("train", *flags, *tiny_arguments(run, *overrides))
        assert (status, cause in message) == (2, True), message
    assert adefs("train", "--resume", *tiny_arguments(run, "DATALOADER.NUM_WORKERS", 1))[0] == 0
    assert (run / "model_final.pth").read_bytes() == before


def test_a_loss_that_is_not_finite_names_the_head_and_the_images(
    adefs, tiny_arguments, tmp_path, monkeypatch
):
    monkeypatch.setattr(BoxRegression, "loss", lambda _, guess, __: guess.sum(dim=1) * math.nan)
    status, _, message = adefs("train", *tiny_arguments(tmp_path, "SUPERVISION.SOURCES", "box"))
    assert status == 2
    assert "loss_box is not finite at step 0" in message
    assert message.count(".jpg") == 4
    assert not list(tmp_path.glob("*.pth"))


def test_moved_images_are_named_and_can_be_given(
    adefs, tiny_arguments, benchmark_folder, scenes, tmp_path
):
    root = shutil.copytree(benchmark_folder, tmp_path / "moved")
    (root / "image_root.json").write_text('{"image_roots": ["../gone"]}')
    arguments = tiny_arguments(tmp_path / "run", "DATASETS.ROOT", root)
    status, _, message = adefs("train", *arguments)
    assert (status, "DATASETS.IMAGE_ROOT" in message) == (2, True)
    assert adefs("train", *arguments, "DATASETS.IMAGE_ROOT", scenes)[0] == 0


def test_an_image_damaged_after_the_build_is_named_from_a_worker(
    adefs, tiny_arguments, scenes, tmp_path
):
    images = shutil.copytree(scenes, tmp_path / "images")
    for path in images.rglob("*.jpg"):
        path.write_bytes(path.read_bytes()[:900])
    overrides = ["DATASETS.IMAGE_ROOT", images, "DATALOADER.NUM_WORKERS", 1]
    status, _, message = adefs("train", *tiny_arguments(tmp_path / "run", *overrides))
    assert (status, ".jpg is damaged" in message, "Traceback" in message) == (2, True, False)


def test_the_papers_schedule_warms_up_for_an_epoch_and_falls_as_a_quarter_cosine(tiny_config):
    rate = build_schedule(tiny_config("SOLVER.BASE_LR", 0.1), 600, continues=False)
    expected = [0.001, 0.1, 0.1, 0.1 * math.cos(math.pi / 4)]
    assert [rate(step) for step in (0, 99, 100, 350)] == pytest.approx(expected)
    assert build_schedule(tiny_config(), 600, continues=True)(0) == 0.02
    with pytest.raises(UserError, match="only 600 steps"):
        build_schedule(tiny_config("SOLVER.WARMUP_ITERS", 1000), 600, continues=False)


def test_mixed_precision_follows_full_precision(tiny_config):
    losses = []
    for precision in ("fp32", "bf16"):
        settings = ("SUPERVISION.SOURCES", EVERY_SOURCE, "DATASETS.MAX_PER_CLASS", 3)
        train(cfg := tiny_config(*settings, "MODEL.PRECISION", precision))
        lines = (Path(cfg.OUTPUT_DIR) / "metrics.json").read_text().splitlines()
        losses.append(json.loads(lines[0])["total_loss"])
    assert losses[1] == pytest.approx(losses[0], rel=0.05)
    assert losses[1] != losses[0]


def test_an_evaluation_that_fails_does_not_cost_the_run(
    adefs, tiny_arguments, tmp_path, monkeypatch
):
    saved_before = []

    def fail(*_):
        saved_before.append((tmp_path / "model_last.pth").exists())
        raise MemoryError("no room")

    monkeypatch.setattr("adefs_d2.engine.trainer.novel_val_figures", fail)
    arguments = tiny_arguments(tmp_path, "FEWSHOT.HOOK", True, "TEST.EVAL_PERIOD", 2)
    status, printed, _ = adefs("train", *arguments)
    assert (status, saved_before, printed.count("no room")) == (0, [True, True], 2)
    assert "top1" in read_checkpoint(tmp_path / "model_final.pth").content["base_val"]


def test_the_terminal_gets_a_few_lines_and_the_log_gets_the_losses(adefs, tiny_arguments, tmp_path):
    printed = adefs("train", *tiny_arguments(tmp_path, "SOLVER.MAX_ITER", 20))[1]
    assert "loss_cls" not in printed and len(printed.splitlines()) <= 10
    assert "loss_cls" in (tmp_path / "log.txt").read_text()


def test_base_val_accuracies_are_those_of_the_models_outputs(tiny_run, benchmark_folder):
    checkpoint = read_checkpoint(tiny_run / "model_final.pth")
    model = load_model(checkpoint.config())[1].eval()
    register_benchmark(benchmark_folder)
    records = DatasetCatalog.get("adefs_base_val")
    truth = [item["category_id"] for record in records for item in record["annotations"]]
    unlabelled = ({k: v for k, v in record.items() if k != "annotations"} for record in records)
    guesses = torch.cat([said["instances"].pred_classes for _, said in model.describe(unlabelled)])
    stored = checkpoint.content["base_val"]
    assert stored["top1"] == pytest.approx(100 * accuracy_score(truth, guesses), abs=0.5)
    per_class = 100 * balanced_accuracy_score(truth, guesses)
    assert stored["top1_per_class"] == pytest.approx(per_class, abs=0.5)
    assert stored["top1"] != stored["top1_per_class"]
