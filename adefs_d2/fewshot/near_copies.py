"""Finds examples that are nearly the same picture, such as the frames of a burst.

Such examples tell no more than one of them does. Counted apart, they would make their class look
far more uniform than it is, and each would give the others away when it is left out.
"""

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from torch import Tensor
from torch.nn import functional as F


def group_alike(
    units: Tensor, classes: Tensor, radius: float, *, chain: bool, photos: Tensor | None = None
) -> Tensor:
    """A group number for each of the (N, D) unit vectors. A group never spans two classes.

    Examples join if their cosine distance is below `radius`: to any one member if `chain`, which
    follows a drifting video, and else on average. Boxes of one of the `photos` always join.
    """
    groups, first_free = torch.zeros_like(classes), 0
    for number in classes.unique():
        rows = (classes == number).nonzero()[:, 0]
        found = np.zeros(1, dtype=np.int64)
        if len(rows) > 1:
            distances = (1 - units[rows] @ units[rows].T).clamp(min=0)
            if photos is not None:
                distances[photos[rows, None] == photos[rows]] = 0
            pairs = squareform(distances.numpy(), checks=False)
            tree = linkage(pairs, "single" if chain else "average")
            found = fcluster(tree, radius, "distance").astype(np.int64) - 1
        groups[rows] = first_free + torch.from_numpy(found)
        first_free += int(found.max()) + 1
    return groups


def group_means(vectors: Tensor, groups: Tensor) -> Tensor:
    """(groups, D)"""
    counts = torch.bincount(groups)
    sums = vectors.new_zeros(len(counts), vectors.shape[1]).index_add_(0, groups, vectors)
    return sums / counts[:, None]


def group_classes(classes: Tensor, groups: Tensor) -> Tensor:
    """The class of each group."""
    return classes.new_zeros(int(groups.max()) + 1).scatter_(0, groups, classes)


def merge(vectors: Tensor, groups: Tensor) -> Tensor:
    """One unit vector for each group."""
    return F.normalize(group_means(F.normalize(vectors, dim=1), groups), dim=1)
