"""Estimates how long a plan would train, from a few timed steps of each kind of stage."""

import json
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch
from detectron2.config import CfgNode

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.config import with_settings
from adefs_d2.config.checks import is_episodic
from adefs_d2.engine.checkpoints import read_checkpoint
from adefs_d2.engine.run_folder import FINAL, LAST, training_settings
from adefs_d2.engine.trainer import Trainer
from adefs_d2.experiments.plan import Plan
from adefs_d2.modeling.supervision import SUPERVISION_REGISTRY
from adefs_d2.modeling.supervision.self_supervised import SelfSupervised

SECONDS_A_TIMING, MAX_TIMED_STEPS = 3.0, 10
# These decide what a step costs, apart from the heads, which cost little beside the trunk.
COST_KEYS = ("DATASETS.", "INPUT.", "MODEL.BACKBONE.", "MODEL.RESNETS.", "MODEL.TIMM.", "EPISODES.")


class Pace(NamedTuple):
    """How fast one kind of stage trains."""

    seconds_a_step: float
    steps_an_epoch: float


def describe_duration(plan: Plan, processes: int) -> str:
    """One line with the estimate and what it rests on. Empty if nothing is left to train."""
    if not (seconds := training_seconds(plan, processes)):
        return ""
    device = next(iter(plan.jobs.values())).evaluation.MODEL.DEVICE
    length = f"{seconds / 3600:,.1f} hours" if seconds >= 3600 else f"{seconds / 60:.1f} minutes"
    return f"About {length} of training on {device}, by a few timed steps. Evaluation is extra."


def training_seconds(plan: Plan, processes: int = 1) -> float:
    """For the steps that remain. Several GPUs are taken to divide a batch at no cost."""
    kinds: dict[tuple[str, str], dict[str, CfgNode]] = {}
    for job in plan.jobs.values():
        for stage in job.stages:
            if not job.is_done and not (Path(stage.OUTPUT_DIR) / FINAL).exists():
                kinds.setdefault((job.table.dataset, _kind(stage)), {})[stage.OUTPUT_DIR] = stage
    total = 0.0
    for (dataset, _), stages in kinds.items():
        fullest = max(stages.values(), key=lambda stage: len(stage.SUPERVISION.SOURCES))
        pace = measure_pace(fullest, plan.benchmarks[dataset], processes)
        total += pace.seconds_a_step * sum(_steps_left(stage, pace) for stage in stages.values())
    return total


def measure_pace(stage: CfgNode, benchmark: Benchmark, processes: int) -> Pace:
    """Trains a throw-away model for a few seconds, loading included."""
    key = "EPISODES.PER_BATCH" if is_episodic(stage) else "SOLVER.IMS_PER_BATCH"
    settings, on_cpu = training_settings(stage), stage.MODEL.DEVICE == "cpu"
    # A CPU's time grows with the batch, and a whole one at the paper's size would take minutes.
    is_large = is_episodic(stage) or max(stage.INPUT.MIN_SIZE_TRAIN) > 256
    size = (1 if is_large else settings[key]) if on_cpu else max(1, settings[key] // processes)
    with TemporaryDirectory() as folder:
        changes = {key: size, "OUTPUT_DIR": folder, "MODEL.BACKBONE.CACHE_DIR": folder}
        changes |= {"MODEL.WEIGHTS": "", "MODEL.COMPILE": False, "SOLVER.WARMUP_ITERS": 0}
        changes |= {"SOLVER.MAX_ITER": MAX_TIMED_STEPS + 1, "SOLVER.BASE_LR": 0.0}
        trainer = Trainer(with_settings(stage, changes), benchmark)
        seconds = _seconds_a_step(trainer)
    share = size / settings[key]
    steps_an_epoch = len(trainer.dataset) / len(trainer.sampler(0)) * share
    return Pace(seconds / share if on_cpu else seconds, steps_an_epoch)


def _seconds_a_step(trainer: Trainer) -> float:
    """The first step also starts workers and kernels, so it counts only if it is a long CPU one."""
    on_cpu, ends = trainer.model.device.type == "cpu", [time.perf_counter()]
    with closing(iter(trainer.build_loader())) as batches:  # type: ignore[type-var]
        for batch in batches:
            trainer.step(batch)
            if not on_cpu:
                torch.cuda.synchronize(trainer.model.device)
            ends.append(time.perf_counter())
            if ends[-1] - ends[0 if on_cpu else 1] > SECONDS_A_TIMING:
                break
    ends = ends[1:] if len(ends) > 2 else ends
    return (ends[-1] - ends[0]) / (len(ends) - 1)


def _kind(stage: CfgNode) -> str:
    sources = [SUPERVISION_REGISTRY[name] for name in stage.SUPERVISION.SOURCES]
    own_images = [source.name for source in sources if issubclass(source, SelfSupervised)]
    settings = training_settings(stage)
    return json.dumps([own_images, {k: v for k, v in settings.items() if k.startswith(COST_KEYS)}])


def _steps_left(stage: CfgNode, pace: Pace) -> float:
    last = Path(stage.OUTPUT_DIR) / LAST
    done = read_checkpoint(last).content["iteration"] + 1 if last.exists() else 0
    return max(0, (stage.SOLVER.MAX_ITER or stage.SOLVER.EPOCHS * pace.steps_an_epoch) - done)
