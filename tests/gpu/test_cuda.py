import json
import shutil
from pathlib import Path
from threading import Event

import pytest
import torch

from adefs_d2 import Recogniser, UserError
from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.data.catalog import open_benchmark
from adefs_d2.engine.checkpoints import read_checkpoint
from adefs_d2.engine.curriculum import train
from adefs_d2.engine.evaluate import finetune_and_evaluate
from adefs_d2.engine.launch import Cluster, launch
from adefs_d2.engine.trainer import Trainer

SOURCES = (
    "SUPERVISION.SOURCES",
    "attributes,hierarchy,hierarchy_embedding,scene,parts,box,mask,fcn,stuff,object_background,"
    "rotation,patch_location",
)
WINDOWS = ("INPUT.VIEW", "region", "INPUT.REGION.SIZE", 32)
FROZEN_VIT = (
    *(*WINDOWS, "MODEL.BACKBONE.NAME", "TimmTrunk", "MODEL.BACKBONE.FROZEN", True),
    *("MODEL.TIMM.NAME", "test_vit", "MODEL.TIMM.PRETRAINED", False, "SOLVER.OPTIMIZER", "adamw"),
    *("MODEL.ROI_HEADS.POOLING", "mask", "SUPERVISION.SOURCES", "pooling_mask"),
)
EPISODES = (
    *(*WINDOWS, "MODEL.BACKBONE.NAME", "Conv4", "MODEL.ROI_HEADS.NAME", "EpisodicROIHeads"),
    *("MODEL.AGAM.ENABLED", True, "EPISODES.WAYS", 2, "EPISODES.QUERIES", 1),
    *("EPISODES.PER_BATCH", 1, "EPISODES.TEST_COUNT", 3, "SOLVER.OPTIMIZER", "adam"),
)
CLASSIFIERS = ("FEWSHOT.CLASSIFIERS", "linear,cosine,prototype,ridge,protonet,relation")
PATHS = {
    "sources": (*SOURCES, *CLASSIFIERS, "FEWSHOT.ALL_CLASSES", True, "DATALOADER.NUM_WORKERS", 1),
    "cache": FROZEN_VIT,
    "episodes": EPISODES,
}


def first_losses(cfg):
    trainer = Trainer(cfg, open_benchmark(cfg))
    losses = trainer.model(next(iter(trainer.build_loader())))
    return {name: loss.item() for name, loss in losses.items()}


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 0.01), ("bf16", 0.05), ("fp16", 0.02)]
)
def test_each_loss_follows_the_cpus(precision, tolerance, gpu_config):
    if precision == "bf16" and torch.cuda.get_device_capability()[0] < 8:
        pytest.skip("this GPU has no bf16")
    expected = first_losses(gpu_config(*SOURCES, "MODEL.DEVICE", "cpu"))
    found = first_losses(gpu_config(*SOURCES, "MODEL.PRECISION", precision))
    assert found == pytest.approx(expected, rel=tolerance)


def test_a_compiled_trunk_trains_as_a_plain_one(gpu_config, simulator):
    if simulator:
        pytest.skip("the simulated device cannot compile")
    sizes = ("INPUT.MIN_SIZE_TRAIN", 128, "INPUT.MAX_SIZE_TRAIN", 128, "SOLVER.MAX_ITER", 1)
    totals = []
    for compiled in (False, True):
        train(cfg := gpu_config(*sizes, "MODEL.COMPILE", compiled))
        metrics = (Path(cfg.OUTPUT_DIR) / "metrics.json").read_text().splitlines()
        totals.append(json.loads(metrics[0])["total_loss"])
    assert totals[1] == pytest.approx(totals[0], rel=0.1)  # compiling also pads more


def test_fp16_survives_a_first_step_that_the_scaler_skips(gpu_config):
    trainer = Trainer(cfg := gpu_config("MODEL.PRECISION", "fp16"), open_benchmark(cfg))
    batch, weight = next(iter(trainer.build_loader())), trainer.model.roi_heads.classifier.weight
    before = weight.detach().cpu().clone()
    trainer.scaler = torch.GradScaler("cuda", init_scale=2.0**40, backoff_factor=2.0**-32)
    trainer.step(batch)
    assert torch.equal(weight.cpu(), before)
    assert not any(state["momentum_buffer"].any() for state in trainer.optimizer.state.values())
    trainer.step(batch)
    assert not torch.equal(weight.cpu(), before)
    assert all(parameter.isfinite().all() for parameter in trainer.model.parameters())


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")], ids=" to ".join)
def test_a_run_resumes_on_the_other_device(devices, optimizer, gpu_config, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (7, 5))  # so fp16
    settings = (
        "SOLVER.OPTIMIZER",
        optimizer,
        "SOLVER.MAX_ITER",
        3,
        "TEST.EVAL_PERIOD",
        1,
        "DATASETS.TEST",
        "",
    )
    first, stop = gpu_config(*settings, "MODEL.DEVICE", devices[0]), Event()
    stop.set()
    assert not Trainer(first, open_benchmark(first)).train(stop)
    second = gpu_config(*settings, "MODEL.DEVICE", devices[1], "OUTPUT_DIR", first.OUTPUT_DIR)
    resumed = Trainer(second, open_benchmark(second))
    assert resumed.start_iter == 1 and resumed.train(Event())


@pytest.mark.parametrize(
    ("settings", "allowed"),
    [(SOURCES, 0), ((*SOURCES, "MODEL.PRECISION", "fp16"), 0), (EPISODES, 0), (FROZEN_VIT, 1)],
    ids=["sources", "fp16", "episodes", "filling the cache"],
)
def test_a_step_hardly_waits_for_the_device(
    settings, allowed, gpu_config, simulator, recwarn, tmp_path
):
    cfg = gpu_config(*settings, "MODEL.BACKBONE.CACHE_DIR", tmp_path)
    trainer = Trainer(cfg, open_benchmark(cfg))
    first, second = trainer.build_loader()
    trainer.step(first)
    if simulator:
        simulator.SYNCS.clear()
        trainer.step(second)
        assert sum(simulator.SYNCS.values()) <= allowed, simulator.SYNCS
        return
    torch.cuda.set_sync_debug_mode("warn")
    try:
        trainer.step(second)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    waits = [f"{w.filename}:{w.lineno}" for w in recwarn if "synchronizing" in str(w.message)]
    assert len(waits) <= allowed, waits


@pytest.mark.parametrize("path", PATHS)
def test_training_to_predicting(path, gpu_config, benchmark_folder, adefs, tmp_path, capsys):
    settings = (*PATHS[path], "MODEL.PRECISION", "fp16", "OUTPUT_DIR", tmp_path / "run")
    train(gpu_config(*settings))
    assert "failed" not in capsys.readouterr().out
    weights = tmp_path / "run" / "model_final.pth"
    assert finetune_and_evaluate(gpu_config(*settings, "MODEL.WEIGHTS", weights)).results

    benchmark = Benchmark(benchmark_folder)
    photos = [benchmark.image_path(benchmark.images[n]) for n in range(4)]
    for number, photo in enumerate(photos):
        (folder := tmp_path / "examples" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, folder)
    taught, finetuned = tmp_path / "taught.safetensors", tmp_path / "run" / "model_fewshot.pth"
    for command in [
        ("teach", tmp_path / "examples", "--weights", weights, "--output", taught),
        ("predict", finetuned, photos[0], "--box", "9,9,40,40", "--pictures", tmp_path / "drawn"),
    ]:
        status, _, message = adefs(*command, "--device", "cuda")
        assert status == 0, message
    on_gpu, on_cpu = (Recogniser.load(taught, device=device) for device in ("cuda", "cpu"))
    assert on_cpu.encoder.model.precision == torch.float32  # not the training run's
    first, second = (recogniser.predict(photos[0])[0] for recogniser in (on_gpu, on_cpu))
    assert first.top[0].label == second.top[0].label == "a"
    assert read_checkpoint(weights).settings["MODEL.PRECISION"] == "fp16"


def test_several_processes_are_not_put_on_one_gpu(gpu_config):
    with pytest.raises(UserError, match="2 processes on one GPU"):
        launch(train, Cluster(per_machine=2), gpu_config("MODEL.DEVICE", "cuda:0"))
