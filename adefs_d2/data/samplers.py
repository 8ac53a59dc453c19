"""Which examples each step trains on: a function of the seed and the step, with no state.

So a run resumes exactly, and any number of processes divide the same batches between them.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from adefs_d2.common.errors import UserError
from adefs_d2.common.seeds import generator

Sampler = Callable[[int], np.ndarray]  # from the step to dataset indices


def shuffled_batches(image_sizes: np.ndarray, batch_size: int, seed: int, group: bool) -> Sampler:
    """Epochs in random order. With `group`, a batch has images of like shape: less padding."""
    count = len(image_sizes)
    steps = -(-count // batch_size)
    aspects = image_sizes[:, 1] / image_sizes[:, 0]

    @lru_cache(1)
    def epoch_batches(epoch: int) -> np.ndarray:
        rng = generator(seed, "epoch", epoch)
        order = np.resize(rng.permutation(count), steps * batch_size)
        if group:
            # Sorting within pools, not the whole epoch, keeps each batch's company random.
            pools = np.arange(len(order)) // (16 * batch_size)
            order = order[np.lexsort((aspects[order], pools))]
        return rng.permutation(order.reshape(steps, batch_size))

    return lambda step: epoch_batches(step // steps)[step % steps]


class Episodes:
    """Draws `ways` classes, and `examples` different examples of each."""

    def __init__(self, labels: np.ndarray, ways: int, examples: int, what: str) -> None:
        self._order = np.argsort(labels, kind="stable")
        classes, starts, sizes = np.unique(
            labels[self._order], return_index=True, return_counts=True
        )
        usable = sizes >= examples
        if usable.sum() < ways:
            raise UserError(
                f"Episodes need {ways} classes with {examples} regions each, but {what} has "
                f"{usable.sum()}. Lower EPISODES.WAYS, the shots or EPISODES.QUERIES."
            )
        self.left_out = classes[~usable]
        self._starts, self._sizes = starts[usable], sizes[usable]
        self._ways, self._examples = ways, examples

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Indices of shape (count, ways, examples)."""
        classes = _distinct(np.full(count, len(self._sizes)), self._ways, rng)
        places = _distinct(self._sizes[classes].ravel(), self._examples, rng)
        return self._order[self._starts[classes][..., None] + places.reshape(*classes.shape, -1)]


def _distinct(sizes: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """For each size, `count` different numbers below it, in random order (Floyd's algorithm)."""
    chosen = np.empty((count, len(sizes)), np.int32)
    for place in range(count):
        top = sizes - count + place
        drawn = (rng.random(len(sizes)) * (top + 1)).astype(np.int32)
        chosen[place] = np.where((chosen[:place] == drawn).any(axis=0), top, drawn)
    return rng.permuted(chosen.T, axis=1)
