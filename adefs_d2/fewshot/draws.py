"""Support sets. They depend on the benchmark and the seed, never on the model."""

from dataclasses import dataclass

import numpy as np

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.common.files import sha256
from adefs_d2.common.seeds import generator


@dataclass
class Draws:
    """Rows are positions in the `regions` that the draws were made from."""

    categories: list[int]  # the position in the benchmark of each label's class
    class_ids: list[int]  # and its id
    labels: np.ndarray  # (rows,); -1 where the class has too few regions
    images: np.ndarray  # (rows,)
    support: np.ndarray  # (trials, ways * shots) rows, class by class
    region_ids: np.ndarray  # (rows,)

    @property
    def support_labels(self) -> np.ndarray:
        return self.labels[self.support[0]]

    @property
    def key(self) -> str:
        """Equal in two results only if their trials can be paired."""
        return sha256(self.region_ids[self.support].tobytes() + self.labels.tobytes())[:16]

    def queries(self, trial: int, protocol: str) -> np.ndarray:
        """A mask of the rows. "disjoint" omits those in a photograph with their class's support."""
        support, chosen = self.support[trial], self.labels >= 0
        chosen[support] = False
        if protocol == "disjoint":
            pairs = self.images * len(self.categories) + self.labels
            chosen &= ~np.isin(pairs, pairs[support])
        return chosen


def draw_supports(
    benchmark: Benchmark, regions: np.ndarray, shots: int, trials: int, seed: int
) -> Draws:
    """A class needs one region more than `shots`. Fewer shots or trials give a part of the same."""
    rows = benchmark.regions[regions]
    labels = np.full(len(rows), -1)
    categories: list[int] = []
    support = [np.empty((trials, 0), np.int64)]
    for category in np.unique(rows["category"]).tolist():
        members = np.flatnonzero(rows["category"] == category)
        if len(members) > shots:
            rng = generator(seed, "support", benchmark.categories[category].id)
            support.append(members[rng.random((trials, len(members))).argsort(axis=1)[:, :shots]])
            labels[members] = len(categories)
            categories.append(category)
    class_ids = [benchmark.categories[category].id for category in categories]
    images = rows["image"].astype(np.int64)
    return Draws(categories, class_ids, labels, images, np.hstack(support), rows["id"])
