"""Benchmarks in Detectron2's catalogs, and the datasets that a config names."""

import os
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog

from adefs_d2.benchmark import schema
from adefs_d2.benchmark.folder import SUBSETS, Benchmark
from adefs_d2.common.errors import UserError
from adefs_d2.common.files import cache_folder, write_bytes
from adefs_d2.data.datasets import Record, RegionDataset
from adefs_d2.data.registered import benchmark_of_datasets

PREFIX = "adefs"  # of the names that stand for DATASETS.ROOT


def register_benchmark(
    folder: str | os.PathLike[str],
    prefix: str = PREFIX,
    image_root: str | os.PathLike[str] | None = None,
) -> None:
    """Register `<prefix>_base_train`, `_base_val`, `_novel_val` and `_novel_test`.

    Each is a list of Detectron2's dicts, with the regions' crop boxes under `proposal_boxes`. Its
    metadata has `thing_classes`, and a `json_file` of that subset alone, for `COCOEvaluator`.
    Earlier datasets of these names are replaced.

    Args:
        folder: what `adefs build` wrote.
        image_root: where the images are, if they have moved.
    """
    benchmark = Benchmark(Path(folder), Path(image_root) if image_root else None)
    for subset in SUBSETS:
        name, classes = f"{prefix}_{subset}", classes_of(benchmark, subset)
        for catalog in (DatasetCatalog, MetadataCatalog):
            if name in catalog:
                catalog.remove(name)
        DatasetCatalog.register(name, partial(_records, benchmark, subset))
        MetadataCatalog.get(name).set(
            thing_classes=[item.name for item in classes],
            thing_dataset_id_to_contiguous_id={item.id: n for n, item in enumerate(classes)},
            json_file=str(_coco_file(benchmark, subset)),
            evaluator_type="coco",
            benchmark=(str(benchmark.folder.resolve()), image_root),
            subset=subset,
        )


def classes_of(benchmark: Benchmark, subset: str) -> list[schema.Category]:
    """A subset's classes, in the order of a model's `pred_classes`."""
    regions = benchmark.regions_in("base_train" if subset == "base_val" else subset)
    return [benchmark.categories[n] for n in np.unique(benchmark.regions["category"][regions])]


def _records(benchmark: Benchmark, subset: str) -> list[Record]:
    class_ids = [item.id for item in classes_of(benchmark, subset)]
    return list(RegionDataset(benchmark, benchmark.regions_in(subset), class_ids))


def _coco_file(benchmark: Benchmark, subset: str) -> Path:
    """It is kept in the cache, since the benchmark's folder may be read-only."""
    path = cache_folder() / "subsets" / f"{benchmark.fingerprint[:24]}_{subset}.json"
    if not path.exists():
        regions = benchmark.regions_in(subset)
        images = (benchmark.images[n] for n in np.unique(benchmark.regions["image"][regions]))
        content = {
            "info": benchmark.info,
            "categories": classes_of(benchmark, subset),
            "images": [schema.Image(i.id, i.file_name, i.height, i.width) for i in images],
            "annotations": [benchmark.annotations[region] for region in regions],
        }
        write_bytes(path, msgspec.json.encode(content))
    return path


def open_benchmark(cfg: CfgNode) -> Benchmark:
    """The folder DATASETS.ROOT, or else the registered one whose base-train is DATASETS.TRAIN."""
    if cfg.DATASETS.ROOT:
        return Benchmark(cfg.DATASETS.ROOT, cfg.DATASETS.IMAGE_ROOT)
    if registered := _registered_benchmark(cfg.DATASETS.TRAIN, "base_train"):
        return registered
    raise UserError("Set DATASETS.ROOT to a benchmark folder. `adefs build` makes one.")


def open_training_set(cfg: CfgNode) -> Benchmark:
    """A benchmark whose base-train regions are those of DATASETS.TRAIN."""
    if _names_root(cfg.DATASETS.TRAIN, "base_train"):
        return open_benchmark(cfg)
    return _open(cfg, "TRAIN", "base_train")


def open_validation_set(cfg: CfgNode, training_set: Benchmark | None = None) -> Benchmark | None:
    """A benchmark whose base-val regions are those of DATASETS.TEST, if that names any."""
    if not _names_root(cfg.DATASETS.TEST, "base_val"):
        return _open(cfg, "TEST", "base_val") if cfg.DATASETS.TEST else None
    return training_set or open_benchmark(cfg)


def _names_root(names: tuple[str, ...], subset: str) -> bool:
    return tuple(names) == (f"{PREFIX}_{subset}",)


def _open(cfg: CfgNode, key: str, subset: str) -> Benchmark:
    names = cfg.DATASETS[key]
    if cfg.DATASETS.ROOT and any(name.startswith(f"{PREFIX}_") for name in names):
        register_benchmark(cfg.DATASETS.ROOT, image_root=cfg.DATASETS.IMAGE_ROOT)
    if unknown := [name for name in names if name not in DatasetCatalog]:
        raise UserError(
            f"DATASETS.{key} names {unknown[0]!r}, which is not registered. Register it, as with "
            "register_coco_instances, in a file that you give to --plugin."
        )
    return _registered_benchmark(names, subset) or benchmark_of_datasets(names, subset)


def _registered_benchmark(names: tuple[str, ...], subset: str) -> Benchmark | None:
    """The folder has more labels than its dicts: attributes, concepts and parts."""
    if len(names) == 1 and names[0] in DatasetCatalog:
        metadata = MetadataCatalog.get(names[0])
        if metadata.get("benchmark") and metadata.get("subset") == subset:
            return Benchmark(*metadata.benchmark)
    return None
