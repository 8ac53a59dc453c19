"""Two CPU processes on loopback against one process with the same total batch."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from adefs_d2.data.catalog import open_benchmark
from adefs_d2.engine.trainer import Trainer

# One plain SGD step with a rate of 1 changes each weight by its gradient.
ONE_STEP = [
    *("SOLVER.MAX_ITER", 1, "SOLVER.BASE_LR", 1, "SOLVER.WEIGHT_DECAY", 0),
    *("SOLVER.MAX_GRADIENT_NORM", 0, "DATASETS.MAX_PER_CLASS", 8),
]
HEADS = [
    *("SUPERVISION.SOURCES", "attributes,hierarchy,parts,box,mask,fcn,scene,rotation"),
    *("SUPERVISION.SCENE.SHARE", 0.3),
]
EPISODES = [
    *("INPUT.VIEW", "region", "INPUT.REGION.SIZE", 32, "MODEL.BACKBONE.NAME", "Conv4"),
    *("MODEL.ROI_HEADS.NAME", "EpisodicROIHeads", "MODEL.AGAM.ENABLED", True),
    *("EPISODES.QUERIES", 2, "EPISODES.PER_BATCH", 2),
]


def finish(*processes):
    for process in processes:
        output = process.communicate(timeout=300)[0]
        assert process.returncode == 0, output


def assert_same_gradients(start, alone, together):
    for name, weight in start.named_parameters():
        expected, found = (weight.detach() - state[name] for state in (alone, together))
        assert (found - expected).norm() <= 2e-3 * expected.norm() + 1e-5, name


def test_gradients_match_when_one_process_has_no_labels_for_a_head(
    tiny_config, tiny_arguments, adefs, start_adefs, weights_of, tmp_path
):
    for seed in range(100):
        settings = [*ONE_STEP, *HEADS, "SEED", seed]
        trainer = Trainer(cfg := tiny_config(*settings), open_benchmark(cfg))
        labelled = next(iter(trainer.build_loader())).targets["scene"]["weight"]
        if labelled[:2].any() and not labelled[2:].any():
            break
    else:
        pytest.fail("no batch left the second process without scene labels")
    assert adefs("train", *tiny_arguments(tmp_path / "one", *settings))[0] == 0
    finish(start_adefs("train", "--num-gpus", 2, *tiny_arguments(tmp_path / "two", *settings)))
    assert_same_gradients(trainer.model, weights_of(tmp_path / "one"), weights_of(tmp_path / "two"))


def test_episodes_train_on_two_machines(
    tiny_config, tiny_arguments, adefs, start_adefs, weights_of, tmp_path
):
    settings = [*ONE_STEP, *EPISODES]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        cluster = ["--num-machines", 2, "--dist-url", f"tcp://127.0.0.1:{probe.getsockname()[1]}"]
    # Each machine has its own disk.
    finish(
        *[
            start_adefs(
                "train",
                *cluster,
                "--machine-rank",
                n,
                *tiny_arguments(tmp_path / f"m{n}", *settings),
            )
            for n in (0, 1)
        ]
    )
    adefs("train", *tiny_arguments(tmp_path / "one", *settings))
    start = Trainer(cfg := tiny_config(*settings), open_benchmark(cfg)).model
    assert_same_gradients(start, weights_of(tmp_path / "one"), weights_of(tmp_path / "m0"))


def test_extraction_sharded_under_torchrun_gives_the_same_results(
    tiny_run, tiny_arguments, tmp_path
):
    repository = Path(__file__).parents[2]
    arguments = tiny_arguments(tmp_path, "MODEL.WEIGHTS", tiny_run / "model_final.pth")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    command += ["--master-addr", "127.0.0.1", "--master-port", port]
    command += [repository / "tools" / "fewshot_finetune.py", *arguments]
    environment = os.environ | {"PYTHONPATH": str(repository)}
    subprocess.run(list(map(str, command)), env=environment, check=True, timeout=300)
    alone, sharded = (json.loads((f / "fewshot.json").read_text()) for f in (tiny_run, tmp_path))
    assert sharded["results"] == alone["results"]


def test_a_users_mistake_in_several_processes_is_one_message(start_adefs, tiny_arguments, tmp_path):
    torch.save({}, tmp_path / "model_final.pth")
    process = start_adefs("train", "--num-gpus", 2, *tiny_arguments(tmp_path))
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 2
    assert output.count("already holds a run") == 1
    assert "Traceback" not in output
