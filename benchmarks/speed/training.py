"""Training steps and loading against the stock baseline, on real ADE images or generated ones."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.config import load_config
from adefs_d2.data.batch import collate
from adefs_d2.data.catalog import open_benchmark
from adefs_d2.data.label_space import LabelSpace, make_label_space
from adefs_d2.engine.trainer import Trainer
from benchmarks.speed.harness import Work, compare, report_ratio
from benchmarks.speed.stock import StockModel, stock_mapper, with_label_file
from benchmarks.speed.workloads import ade_sample, generated_scenes

PAPER, FAST = "configs/paper/baseline_R18.yaml", "configs/fast/R18.yaml"
FCN = ["SUPERVISION.SOURCES", "fcn"]
# One of each kind in the paper's Table 2; its other rows are variants of these.
ALL_HEADS = ["SUPERVISION.SOURCES", "fcn,attributes,hierarchy,parts,scene,box,mask"]
CLASSES = 189  # the sample has regions of fewer, but the heads are sized as for all of ADE20K


@dataclass(frozen=True)
class Workload:
    folder: Path
    images: int
    batch: int
    loads: bool = False  # whether loading is timed
    steps: bool = False  # whether the training step is
    device: str = "cpu"
    least_side: int = 0

    def trainer(self, config: str, overrides: list[object]) -> Trainer:
        paths = ["DATASETS.ROOT", self.folder, "OUTPUT_DIR", self.folder / "unused"]
        settings = ["MODEL.DEVICE", self.device, "SOLVER.BASE_LR", 1e-4, *overrides]
        cfg = load_config(config, [*paths, *settings])
        with mock.patch("adefs_d2.engine.trainer.make_label_space", _as_in_full_ade):
            return Trainer(cfg, open_benchmark(cfg))

    def groups(self, trainer: Trainer) -> list[list[dict]]:
        """Spread evenly over the sample, and sorted by shape, as both loaders group them."""
        usable = np.flatnonzero(trainer.dataset.image_sizes().min(axis=1) >= self.least_side)
        chosen = usable[np.linspace(0, len(usable) - 1, self.images, dtype=int)]
        records = sorted(
            (trainer.dataset[i] for i in chosen), key=lambda r: r["width"] / r["height"]
        )
        return [records[start : start + self.batch] for start in range(0, self.images, self.batch)]

    def work(self, groups: list[list[dict]], load: Callable, step: Callable) -> Work:
        if not self.steps:
            torch.set_num_threads(1)  # as in a loader's worker
        loaded = None if self.loads else list(map(load, groups))

        def run() -> None:
            for batch in loaded or map(load, groups):
                if self.steps:
                    step(batch)
            if self.device == "cuda":
                torch.cuda.synchronize()

        return run


def _as_in_full_ade(benchmark: Benchmark, regions: np.ndarray) -> LabelSpace:
    labels = make_label_space(benchmark, regions)
    for per_class in ("ids", "names", "attributes", "concepts", "parts"):
        values = getattr(labels, f"class_{per_class}")
        values += [-1 if per_class == "ids" else values[0]] * (CLASSES - len(values))
    return labels


def _ours(workload: Workload, config: str, overrides: list[object]) -> Work:
    trainer = workload.trainer(config, overrides)
    mapper = trainer.model.mapper(training=True, targets=trainer.model.target_makers())

    def load(group: list[dict]) -> object:
        return collate([view for record in group for view in mapper(record)], trainer.padding)

    return workload.work(workload.groups(trainer), load, trainer.step)


def _stock(workload: Workload) -> Work:
    groups = [
        [with_label_file(record, CLASSES, workload.folder.parent) for record in group]
        for group in workload.groups(workload.trainer(PAPER, []))
    ]
    model = StockModel(CLASSES).to(workload.device)
    optimiser = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.5, weight_decay=1e-4)

    def step(inputs: list[dict]) -> None:
        loss = model(inputs)
        optimiser.zero_grad()
        loss.backward()
        loss.item()  # SimpleTrainer logs it at every step
        optimiser.step()

    return workload.work(groups, lambda group: list(map(stock_mapper, group)), step)


def run_step(scratch: Path) -> None:
    workload = Workload(ade_sample(scratch), images=2, batch=2, steps=True)
    paper = partial(_ours, workload, PAPER)
    stock, ours, half, alone, heads = compare(
        {
            "stock, paper model + FCN": partial(_stock, workload),
            "ours, paper model + FCN": partial(paper, FCN),
            "ours, the same in bf16": partial(paper, [*FCN, "MODEL.PRECISION", "bf16"]),
            "ours, classification alone": partial(paper, []),
            "ours, all supervised heads": partial(paper, ALL_HEADS),
        },
        rounds=3,
    ).values()
    report_ratio("step", stock, ours)
    report_ratio("step in bf16", stock, half)
    print(f"  => all heads cost {100 * (heads.seconds / alone.seconds - 1):.0f}% over classifying")


def run_fast(scratch: Path) -> None:
    workload = Workload(ade_sample(scratch), images=16, batch=2, loads=True, steps=True)
    stock, fast = compare(
        {
            "stock, paper model + FCN, 16 images": partial(_stock, workload),
            "configs/fast/R18.yaml, the same images": partial(_ours, workload, FAST, []),
        },
        rounds=1,
        warm_up=0,
    ).values()
    report_ratio("epoch", stock, fast)


def run_loader(scratch: Path) -> None:
    for images, least_side in ((128, 0), (32, 800)):
        workload = Workload(ade_sample(scratch), images, 8, loads=True, least_side=least_side)
        stock, ours = compare(
            {
                f"stock mapper, {images} of side {least_side}+": partial(_stock, workload),
                "ours, with FCN targets and collation": partial(_ours, workload, PAPER, FCN),
            }
        ).values()
        report_ratio("loader", stock, ours)


def run_gpu(scratch: Path) -> None:
    if not torch.cuda.is_available():
        print("  not measured: there is no GPU")
        return
    workload = Workload(generated_scenes(scratch), images=16, batch=4, steps=True, device="cuda")
    compiled = [*FCN, "MODEL.COMPILE", True, "SOLVER.IMS_PER_BATCH", 4, "SOLVER.MAX_ITER", 60]
    compiled += ["DATALOADER.NUM_WORKERS", min(8, os.cpu_count() or 1)]
    stock, ours = compare(
        {
            "stock, 4 steps of 4 images": partial(_stock, workload),
            "ours, compiled, in half precision": partial(_ours, workload, PAPER, compiled),
        },
        rounds=3,
        warm_up=2,
    ).values()
    print(f"  => step: {stock.seconds / ours.seconds:.2f}x (target: 3x)")
    trainer = workload.trainer(PAPER, compiled)
    busy, ended = [], time.perf_counter()
    for batch in trainer.build_loader():
        started = time.perf_counter()
        trainer.step(batch)
        torch.cuda.synchronize()
        busy.append((time.perf_counter() - started, started - ended))
        ended = time.perf_counter()
    stepping, waiting = np.sum(busy[30:], axis=0)  # the first half compiles
    share = stepping / (stepping + waiting)
    print(f"  => the loader keeps the GPU {share:.0%} busy (target: 90%)")
