"""Training steps and loading against the stock baseline, on real ADE images."""

import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

from adefs_d2.config import load_config
from adefs_d2.data.batch import collate
from adefs_d2.data.datasets import open_benchmark
from adefs_d2.data.mapper import RegionMapper
from adefs_d2.engine.trainer import Trainer
from benchmarks.speed.harness import Work, compare, report_ratio
from benchmarks.speed.stock import StockModel, stock_mapper, with_label_file
from benchmarks.speed.workloads import ade_sample

PAPER, FAST = "configs/paper/baseline_R18.yaml", "configs/fast/R18.yaml"
FCN = ["SUPERVISION.SOURCES", "fcn"]
# One of each kind in the paper's Table 2; its other rows are variants of these.
ALL_HEADS = ["SUPERVISION.SOURCES", "fcn,attributes,hierarchy,parts,scene,box,mask"]
CLASSES = 189  # the sample has regions of fewer, but the heads are sized as for all of ADE20K
EPOCH_IMAGES = 16


def _trainer(folder: Path, config: str, overrides: list[object], device: str = "cpu") -> Trainer:
    from adefs_d2.engine import trainer

    def as_in_full_ade(benchmark, regions):  # type: ignore[no-untyped-def]
        labels = make_label_space(benchmark, regions)
        for per_class in ("ids", "names", "attributes", "concepts", "parts"):
            values = getattr(labels, f"class_{per_class}")
            values += [-1 if per_class == "ids" else values[0]] * (CLASSES - len(values))
        return labels

    make_label_space, trainer.make_label_space = trainer.make_label_space, as_in_full_ade
    paths = ["DATASETS.ROOT", folder, "OUTPUT_DIR", folder / "unused", "MODEL.DEVICE", device]
    cfg = load_config(config, [*paths, "SOLVER.BASE_LR", 1e-4, *overrides])
    return Trainer(cfg, open_benchmark(cfg))


def _records(trainer: Trainer, count: int) -> list[dict]:
    """Spread evenly over the sample, and sorted by shape, as both loaders group them."""
    records = [
        trainer.dataset[i] for i in np.linspace(0, len(trainer.dataset) - 1, count, dtype=int)
    ]
    return sorted(records, key=lambda record: record["width"] / record["height"])


def _finish(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def _ours(
    folder: Path,
    config: str,
    overrides: list[object],
    images: int,
    batch: int,
    stages: str,
    device: str = "cpu",
) -> Work:
    """`stages` says what is timed: "load", "step" or both."""
    trainer = _trainer(folder, config, overrides, device)
    model, records = trainer.model, _records(trainer, images)
    mapper = RegionMapper(trainer.cfg, training=True, targets=model.target_makers())
    groups = [records[start : start + batch] for start in range(0, images, batch)]

    def load(group: list[dict]) -> object:
        return collate([mapper(record) for record in group], trainer.padding)

    return _timed(groups, load, trainer.step, stages, device)


def _stock(folder: Path, images: int, batch: int, stages: str, device: str = "cpu") -> Work:
    records = [
        with_label_file(r, CLASSES, folder.parent)
        for r in _records(_trainer(folder, PAPER, []), images)
    ]
    model = StockModel(CLASSES).to(device)
    optimiser = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.5, weight_decay=1e-4)

    def step(inputs: list[dict]) -> None:
        loss = model(inputs)
        optimiser.zero_grad()
        loss.backward()
        loss.item()  # SimpleTrainer logs it at every step
        optimiser.step()

    groups = [records[start : start + batch] for start in range(0, images, batch)]
    return _timed(groups, lambda group: list(map(stock_mapper, group)), step, stages, device)


def _timed(groups: list[list[dict]], load, step, stages: str, device: str) -> Work:  # type: ignore[no-untyped-def]
    if "step" not in stages:
        torch.set_num_threads(1)  # as in a loader's worker
    loaded = None if "load" in stages else list(map(load, groups))

    def work() -> None:
        for batch in loaded or map(load, groups):
            if "step" in stages:
                step(batch)
        _finish(device)

    return work


def run_step(scratch: Path) -> None:
    folder, shape = ade_sample(scratch), (2, 2, "step")
    bf16 = [*FCN, "MODEL.PRECISION", "bf16"]
    stock, ours, half, alone, heads = compare(
        {
            "stock, paper model + FCN": partial(_stock, folder, *shape),
            "ours, paper model + FCN": partial(_ours, folder, PAPER, FCN, *shape),
            "ours, the same in bf16": partial(_ours, folder, PAPER, bf16, *shape),
            "ours, classification alone": partial(_ours, folder, PAPER, [], *shape),
            "ours, all supervised heads": partial(_ours, folder, PAPER, ALL_HEADS, *shape),
        },
        rounds=3,
    ).values()
    report_ratio("step", stock, ours)
    report_ratio("step in bf16", stock, half)
    print(
        f"  => all heads cost {100 * (heads.seconds / alone.seconds - 1):.0f}% over classification"
    )


def run_fast(scratch: Path) -> None:
    folder, shape = ade_sample(scratch), (EPOCH_IMAGES, 2, "load and step")
    stock, fast = compare(
        {
            f"stock, paper model + FCN, {EPOCH_IMAGES} images": partial(_stock, folder, *shape),
            "configs/fast/R18.yaml, the same images": partial(_ours, folder, FAST, [], *shape),
        },
        rounds=1,
        warm_up=0,
    ).values()
    report_ratio("epoch", stock, fast)


def run_loader(scratch: Path) -> None:
    folder, shape = ade_sample(scratch), (128, 8, "load")
    stock, ours = compare(
        {
            "stock mapper, 128 images": partial(_stock, folder, *shape),
            "ours, with FCN targets and collation": partial(_ours, folder, PAPER, FCN, *shape),
        }
    ).values()
    report_ratio("loader", stock, ours)


def run_gpu(scratch: Path) -> None:
    if not torch.cuda.is_available():
        print("  not measured: there is no GPU")
        return
    folder, shape = ade_sample(scratch), (32, 8, "step", "cuda")
    compiled = [*FCN, "MODEL.COMPILE", True, "DATALOADER.NUM_WORKERS", 8, "SOLVER.MAX_ITER", 200]
    stock, ours = compare(
        {
            "stock, 4 steps of 8 images": partial(_stock, folder, *shape),
            "ours, compiled, in half precision": partial(_ours, folder, PAPER, compiled, *shape),
        },
        warm_up=2,
    ).values()
    print(f"  => step: {stock.seconds / ours.seconds:.2f}x")
    trainer = _trainer(folder, PAPER, compiled, "cuda")
    busy, ended = [], time.perf_counter()
    for batch in trainer.build_loader():
        started = time.perf_counter()
        trainer.step(batch)
        _finish("cuda")
        busy.append((time.perf_counter() - started, started - ended))
        ended = time.perf_counter()
    stepping, waiting = np.sum(busy[100:], axis=0)  # the first half compiles
    print(f"  => the loader keeps the GPU {100 * stepping / (stepping + waiting):.0f}% busy")
