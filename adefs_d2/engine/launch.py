"""Starts a job in one process, in several, or inside `torchrun`.

Detectron2's own launcher assumes CUDA and NCCL; this one also runs on CPUs, with Gloo.
"""

import os
import signal
import socket
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import distributed, multiprocessing

from adefs_d2.common.errors import UserError
from adefs_d2.common.plugins import load_plugins, loaded_plugins

TIMEOUT = timedelta(hours=2)  # the others wait while the main process fits classifiers


@dataclass(frozen=True)
class Cluster:
    """Detectron2's launch flags. `per_machine` counts processes, one for each GPU."""

    per_machine: int = 1
    machines: int = 1
    machine_rank: int = 0
    url: str = "auto"


def launch(job: Callable[..., object], cluster: Cluster, cfg: CfgNode, **options: Any) -> None:
    """Call `job(cfg, **options)` in every process."""
    work, device = partial(job, cfg, **options), torch.device(cfg.MODEL.DEVICE)
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ:  # torchrun
        per_machine = int(os.environ["LOCAL_WORLD_SIZE"])
        machines, rank = int(os.environ["WORLD_SIZE"]) // per_machine, int(os.environ["RANK"])
        cluster = Cluster(per_machine, machines, rank // per_machine, "env://")
        _check_device(device, cluster)
        _join_and_work(rank % per_machine, work, cluster, device)
    elif cluster.per_machine * cluster.machines == 1:
        work()
    else:
        _check_device(device, cluster)
        _spawn(work, cluster, device)


def _check_device(device: torch.device, cluster: Cluster) -> None:
    if device.index is not None and cluster.per_machine > 1:
        raise UserError(
            f"MODEL.DEVICE {device} would put {cluster.per_machine} processes on one GPU. Set it "
            "to cuda, and choose the GPUs with CUDA_VISIBLE_DEVICES."
        )
    if device.type == "cuda" and cluster.per_machine > torch.cuda.device_count():
        raise UserError(f"--num-gpus: this machine has {torch.cuda.device_count()} GPUs.")


def _spawn(work: Callable[[], object], cluster: Cluster, device: torch.device) -> None:
    if cluster.machine_rank >= cluster.machines:
        raise UserError("--machine-rank must be below --num-machines.")
    if cluster.url == "auto":
        if cluster.machines > 1:
            raise UserError("With several machines, give --dist-url tcp://HOST:PORT of machine 0.")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            cluster = Cluster(cluster.per_machine, url=f"tcp://127.0.0.1:{probe.getsockname()[1]}")
    errors = multiprocessing.get_context("spawn").SimpleQueue()
    arguments = (work, cluster, device, list(loaded_plugins), errors)
    children = multiprocessing.spawn(_child, arguments, cluster.per_machine, join=False)
    assert children is not None

    def pass_on(*_: object) -> None:
        for process in children.processes:
            process.terminate()

    previous = signal.signal(signal.SIGTERM, pass_on)
    try:
        while not children.join():
            pass
    except (multiprocessing.ProcessExitedException, multiprocessing.ProcessRaisedException):
        if errors.empty():
            raise
        raise UserError(errors.get()) from None
    finally:
        signal.signal(signal.SIGTERM, previous)


def _child(
    local_rank: int,
    work: Callable[[], object],
    cluster: Cluster,
    device: torch.device,
    plugins: list[Path],
    errors: Any,
) -> None:
    torch.set_num_threads(max(1, torch.get_num_threads() // cluster.per_machine))
    try:
        load_plugins(plugins)
        _join_and_work(local_rank, work, cluster, device)
    except UserError as error:
        errors.put(str(error))
        sys.exit(2)


def _join_and_work(
    local_rank: int, work: Callable[[], object], cluster: Cluster, device: torch.device
) -> None:
    warnings.filterwarnings("ignore", "TypedStorage is deprecated")  # in Detectron2's all_gather
    if on_gpu := device.type == "cuda":
        torch.cuda.set_device(device.index or local_rank)
    distributed.init_process_group(
        "nccl" if on_gpu else "gloo",
        cluster.url,
        TIMEOUT,
        world_size=cluster.machines * cluster.per_machine,
        rank=cluster.machine_rank * cluster.per_machine + local_rank,
    )
    work()
    comm.synchronize()
    distributed.destroy_process_group()
