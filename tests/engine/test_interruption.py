"""A run that is killed and resumed ends with the weights of an unbroken one."""

import itertools
import json
import multiprocessing
import os
import signal
from pathlib import Path

import pytest

from adefs_d2.engine.checkpoints import read_checkpoint
from adefs_d2.engine.curriculum import train
from adefs_d2.engine.trainer import Trainer

SMALL = [
    "DATASETS.MAX_PER_CLASS",
    3,
    "SOLVER.CHECKPOINT_PERIOD",
    2,
    "INPUT.RANDOM_FLIP",
    "horizontal",
]
CURRICULUM = [
    *SMALL,
    *("SUPERVISION.SOURCES", "fcn,attributes", "SUPERVISION.CURRICULUM", True),
    *("SOLVER.MAX_ITER", 3, "TEST.EVAL_PERIOD", 2),
]
EPISODIC = [
    *SMALL,
    *("INPUT.VIEW", "region", "INPUT.REGION.SIZE", 32, "INPUT.REGION.RANDOM_CROP", True),
    *("MODEL.BACKBONE.NAME", "Conv4", "MODEL.ROI_HEADS.NAME", "EpisodicROIHeads"),
    *("MODEL.AGAM.ENABLED", True, "EPISODES.QUERIES", 1, "EPISODES.PER_BATCH", 1),
    *("SOLVER.OPTIMIZER", "adam", "SOLVER.BASE_LR", 0.001, "SOLVER.MAX_ITER", 3),
]


def train_until_killed(cfg, moment):
    """SIGKILL at the nth of: after a step, in the middle of a write, just after a write."""
    moments = itertools.count()
    fsync, replace, step = os.fsync, Path.replace, Trainer.step

    def passing():
        if next(moments) == moment:
            os.killpg(0, signal.SIGKILL)

    def half_written(descriptor):
        if next(moments) == moment:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
            os.killpg(0, signal.SIGKILL)
        fsync(descriptor)

    os.setsid()
    os.fsync = half_written
    Path.replace = lambda *arguments: (replace(*arguments), passing())
    Trainer.step = lambda *arguments: (step(*arguments), passing())
    train(cfg)


@pytest.mark.parametrize(
    ("settings", "workers", "every"),
    [(CURRICULUM, 0, 1), (CURRICULUM, 2, 7), (EPISODIC, 0, 2)],
    ids=["curriculum", "loader workers", "episodic"],
)
def test_a_kill_at_any_moment_resumes_bit_for_bit(
    tiny_config, assert_same_weights, settings, workers, every
):
    train(unbroken := tiny_config(*settings))
    for moment in itertools.count(0, every):
        cfg = tiny_config(*settings, "DATALOADER.NUM_WORKERS", workers)
        victim = multiprocessing.get_context("fork").Process(
            target=train_until_killed, args=(cfg, moment)
        )
        victim.start()
        victim.join()
        if victim.exitcode == 0:
            break
        assert victim.exitcode == -signal.SIGKILL
        for checkpoint in Path(cfg.OUTPUT_DIR).rglob("*.pth"):
            assert read_checkpoint(checkpoint).weights
        train(cfg, resume=True)
        assert_same_weights(cfg.OUTPUT_DIR, unbroken.OUTPUT_DIR)
        assert_same_weights(cfg.OUTPUT_DIR, unbroken.OUTPUT_DIR, "model_best.pth")
        assert not list(Path(cfg.OUTPUT_DIR).rglob("*.partial"))
    print(f"kill points: {moment // every}")
    assert moment // every >= 5


def test_sigterm_to_every_process_saves_and_exits_cleanly(
    start_adefs, adefs, tiny_arguments, assert_same_weights, tmp_path
):
    settings = ["SOLVER.MAX_ITER", 120, "DATASETS.MAX_PER_CLASS", 3]
    arguments = tiny_arguments(tmp_path / "stopped", *settings, "DATALOADER.NUM_WORKERS", 2)
    process = start_adefs("train", *arguments)
    assert any("of 120, loss" in line for line in process.stdout)
    os.killpg(process.pid, signal.SIGTERM)
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 0, output
    assert "--resume" in output
    assert "Traceback" not in output
    assert not (tmp_path / "stopped" / "model_final.pth").exists()

    status, printed, _ = adefs("train", "--resume", *arguments)
    assert status == 0
    assert "steps 0 to" not in printed
    adefs("train", *tiny_arguments(tmp_path / "unbroken", *settings))
    assert_same_weights(tmp_path / "stopped", tmp_path / "unbroken")


def test_a_full_disk_keeps_the_last_checkpoint(
    adefs, tiny_arguments, assert_same_weights, tmp_path, monkeypatch
):
    arguments = tiny_arguments(tmp_path / "run", *SMALL, "SOLVER.MAX_ITER", 6)
    last, fsync = tmp_path / "run" / "model_last.pth", os.fsync

    def full_once_saved(descriptor):
        if last.exists():
            raise OSError(28, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_once_saved)
        status, _, message = adefs("train", *arguments)
    assert status == 2
    assert "No space left" in message
    assert read_checkpoint(last).content["trainer"]["steps_done"] == 2

    assert adefs("train", "--resume", *arguments)[0] == 0
    adefs("train", *tiny_arguments(tmp_path / "unbroken", *SMALL, "SOLVER.MAX_ITER", 6))
    assert_same_weights(tmp_path / "run", tmp_path / "unbroken")
    lines = (tmp_path / "run" / "metrics.json").read_text().splitlines()
    assert json.loads(lines[-1])["iteration"] == 5
