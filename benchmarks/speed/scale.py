"""Time and memory at ADE20K's size and at ten times that, on generated annotations."""

import multiprocessing
import time
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image

from adefs_d2.benchmark import schema
from adefs_d2.benchmark.assemble import assemble, count_regions
from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.benchmark.splits import split_by_counts
from adefs_d2.common.masks import box_mask
from adefs_d2.sources import LabelledImage, Segment
from benchmarks.speed.harness import Work, compare, memory_gb

IMAGES, REGIONS_PER_IMAGE, CLASSES, SIZE = 22_000, 11, 482, (256, 320)


def _splitting(folder: Path, times: int) -> Work:
    rng = np.random.default_rng(0)
    chances = 1 / np.arange(1, CLASSES + 1) ** 1.2
    classes = rng.choice(CLASSES, (times * IMAGES, REGIONS_PER_IMAGE), p=chances / chances.sum())
    boxes = [(10 + 20 * place, 40, 90, 60) for place in range(REGIONS_PER_IMAGE)]
    shapes = [(box, 5400, box_mask(box, *SIZE)) for box in boxes]
    images = [
        LabelledImage(
            "one.jpg", *SIZE, segments=[Segment(c, *s) for c, s in zip(row, shapes, strict=True)]
        )
        for row in (classes + 1).tolist()
    ]
    folder.mkdir()
    Image.new("RGB", SIZE[::-1]).save(folder / "one.jpg")
    (folder / "image_root.json").write_text('{"image_roots": ["."]}')

    def work() -> None:
        splits = split_by_counts(count_regions(images), 100 * times, 15 * times, None, seed=0)
        entries, annotations = assemble(images, splits, set(), seed=0, hold_out=True)
        info = schema.Info(schema.FORMAT_VERSION, "generated", "counts", 0, "components")
        categories = [schema.Category(key, f"class {key}", splits[key]) for key in sorted(splits)]
        document = schema.Document(info, categories, [], [], [], entries, annotations)
        (folder / schema.ANNOTATIONS_FILE).write_bytes(msgspec.json.encode(document))

    return work


def _opening(folder: Path) -> Work:
    return lambda: len(Benchmark(folder).regions)


def _starting(folder: Path) -> Work:
    from adefs_d2.config import load_config
    from adefs_d2.data.catalog import open_benchmark
    from adefs_d2.engine.trainer import Trainer

    multiprocessing.set_start_method("fork", force=True)
    cfg = load_config(
        "configs/fast/R18.yaml", ["DATASETS.ROOT", folder, "SUPERVISION.SOURCES", "fcn"]
    )

    def work() -> tuple[float, float]:
        started = time.perf_counter()
        batches = iter(Trainer(cfg, open_benchmark(cfg)).build_loader())
        next(batches)
        until_first_batch = time.perf_counter() - started
        for _ in range(300):
            next(batches)
        files = [f"/proc/{worker.pid}/smaps_rollup" for worker in multiprocessing.active_children()]
        return until_first_batch, max(memory_gb("Private_Dirty", file) for file in files)

    return work


def run(scratch: Path) -> None:
    for times in (1, 10):
        folder = scratch / f"scale_{times}"
        print(f" {times * IMAGES:,} images, {times * IMAGES * REGIONS_PER_IMAGE:,} regions")
        for name, prepare in {
            "split, draw crop boxes and write": partial(_splitting, folder, times),
            "open the folder": partial(_opening, folder),
            "start training and load 300 batches": partial(_starting, folder),
        }.items():
            answer = compare({name: prepare}, rounds=1, warm_up=0)[name].answer
        print("  => first batch after {:.1f} s; a worker's own memory is {:.2f} GB".format(*answer))
