"""Accuracy and each source's own metric on base-val."""

from collections import defaultdict

import numpy as np
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.data.batch import Batch
from adefs_d2.data.datasets import RegionDataset
from adefs_d2.data.label_space import limit_per_class
from adefs_d2.data.loaders import evaluation_loader
from adefs_d2.data.mapper import RegionMapper
from adefs_d2.fewshot.extraction import frozen
from adefs_d2.modeling import RegionClassifier
from adefs_d2.modeling.losses import Total


class RegionEvaluator(DatasetEvaluator):
    """Percentages over all processes: `top1`, `top5`, and `<source>_<metric>`."""

    def reset(self) -> None:
        self._totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))

    def process(self, inputs: Batch, outputs: dict[str, Total]) -> None:
        for name, total in outputs.items():
            self._totals[name] += [total.sum.item(), total.weight.item()]

    def evaluate(self) -> dict[str, dict[str, float]]:
        shares = comm.all_gather(dict(self._totals))
        totals = {name: np.sum([s[name] for s in shares if s], axis=0) for name in shares[0]}
        return {"base_val": {name: float(100 * a / b) for name, (a, b) in totals.items() if b}}


def validate(model: RegionClassifier, benchmark: Benchmark) -> dict[str, float]:
    """Empty if the benchmark has no base-val regions of the model's classes."""
    cfg, labels = model.cfg, model.labels
    known = set(zip(labels.class_ids, labels.class_names, strict=True))
    is_known = np.array([(item.id, item.name) in known for item in benchmark.categories])
    regions = benchmark.regions_in("base_val")
    regions = regions[is_known[benchmark.regions["category"][regions]]]
    regions = limit_per_class(
        benchmark, regions, cfg.DATASETS.MAX_PER_CLASS, cfg.DATASETS.SHARE_SEED
    )
    by_region = cfg.INPUT.VIEW == "region"
    dataset = RegionDataset(benchmark, regions, labels.class_ids, one_region_each=by_region)
    evaluator = RegionEvaluator()
    evaluator.reset()
    with frozen(model):
        mapper = RegionMapper(cfg, training=False, targets=model.target_makers(), cache=model.cache)
        for batch in evaluation_loader(cfg, dataset, mapper, model.backbone.size_divisibility):
            evaluator.process(batch, model(batch))
    return evaluator.evaluate()["base_val"]
