"""Detectron2 evaluators of the model's outputs, for the labelled batches of our loaders."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from adefs_d2.data.batch import Batch
from adefs_d2.evaluation.metrics import METRICS, accuracies, top_hits
from adefs_d2.modeling.postprocessing import Output
from adefs_d2.modeling.supervision.base import Supervision, field_of


class ClassEvaluator(DatasetEvaluator):
    """`top1` and `top5` in percent, over regions and as the mean over classes (`_per_class`)."""

    def reset(self) -> None:
        self._hits: list[tuple[np.ndarray, np.ndarray]] = []

    def process(self, inputs: Batch, outputs: Sequence[Output]) -> None:
        if outputs[0]["instances"].has("pred_probabilities"):
            hits = top_hits(field_of(outputs, "pred_probabilities").cpu(), inputs.classes)
            self._hits.append((hits.numpy(), inputs.classes.numpy().copy()))

    def evaluate(self) -> dict[str, float]:
        if not (batches := [batch for share in comm.all_gather(self._hits) for batch in share]):
            return {}
        hits, classes = map(np.concatenate, zip(*batches, strict=True))
        return dict(zip(METRICS, accuracies(hits, classes), strict=True))


class SourceEvaluator(DatasetEvaluator):
    """`<source>_<metric>` in percent, for each supervision source that had labels."""

    def __init__(self, sources: Mapping[str, Supervision]) -> None:
        self.sources = sources

    def reset(self) -> None:
        self._sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))

    def process(self, inputs: Batch, outputs: Sequence[Output]) -> None:
        device = outputs[0]["instances"].features.device
        for name, source in self.sources.items():
            targets = {key: value.to(device) for key, value in inputs.targets[name].items()}
            weights = targets["weight"]
            sums = torch.stack([(source.measure(outputs, targets) * weights).sum(), weights.sum()])
            self._sums[f"{name}_{source.metric}"] += sums.tolist()

    def evaluate(self) -> dict[str, float]:
        shares = [share for share in comm.all_gather(dict(self._sums)) if share]
        sums = {
            name: np.sum([share[name] for share in shares], axis=0)
            for name in next(iter(shares), ())
        }
        return {
            name: float(100 * total / weight) for name, (total, weight) in sums.items() if weight
        }
