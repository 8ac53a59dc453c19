"""Runs the evaluators over the model's outputs on base-val."""

import numpy as np
from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.data.datasets import RegionDataset
from adefs_d2.data.label_space import LabelSpace, limit_per_class
from adefs_d2.data.loaders import evaluation_loader, from_every_process
from adefs_d2.evaluation.evaluators import ClassEvaluator, SourceEvaluator
from adefs_d2.fewshot.extraction import frozen
from adefs_d2.modeling import RegionClassifier


def validate(
    cfg: CfgNode, model: RegionClassifier, benchmark: Benchmark, regions: np.ndarray | None = None
) -> dict[str, float]:
    """The accuracies, and each source's own metric, on base-val or on these of its regions.

    Regions of classes that the model does not know are passed over. With none left, it is empty.
    """
    class_ids = _ids_in(benchmark, model.labels)
    is_known = np.isin([item.id for item in benchmark.categories], class_ids)
    regions = benchmark.regions_in("base_val") if regions is None else regions
    regions = regions[is_known[benchmark.regions["category"][regions]]]
    regions = limit_per_class(
        benchmark, regions, cfg.DATASETS.MAX_PER_CLASS, cfg.DATASETS.SHARE_SEED
    )
    by_region = cfg.INPUT.VIEW == "region"
    dataset = RegionDataset(benchmark, regions, class_ids, one_region_each=by_region)
    evaluators: list[DatasetEvaluator] = [ClassEvaluator(), SourceEvaluator(model.all_sources)]
    for evaluator in evaluators:
        evaluator.reset()

    def process_share() -> None:
        mapper = model.mapper(training=False, targets=model.target_makers())
        for batch in evaluation_loader(cfg, dataset, mapper, model.size_divisibility):
            outputs = model(batch)
            for evaluator in evaluators:
                evaluator.process(batch, outputs)

    with frozen(model):
        from_every_process(process_share)
    return {name: value for evaluator in evaluators for name, value in evaluator.evaluate().items()}


def _ids_in(benchmark: Benchmark, labels: LabelSpace) -> list[int]:
    """The benchmark's id for each of the model's classes, by name; negative if it has none."""
    exact = {(item.id, item.name) for item in benchmark.categories}
    by_name = {item.name: item.id for item in benchmark.categories}
    ids = []
    for class_id, name in zip(labels.class_ids, labels.class_names, strict=True):
        if (class_id, name) in exact:
            ids.append(class_id)
        elif name in by_name and labels.class_names.count(name) == 1:  # ADE20K's names repeat
            ids.append(by_name[name])
        else:
            ids.append(-1 - len(ids))
    return ids
