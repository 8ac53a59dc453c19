"""Label every pixel with one 3x3 convolution: objects (FCN), stuff, or both.

The paper enlarges the logits to the input's size by nearest neighbour. All pixels of a cell then
share its logits, so the same loss follows from how many pixels of each label a cell has.
"""

from typing import Any

import numpy as np
from torch import Tensor, nn

from adefs_d2.data.batch import Targets
from adefs_d2.data.sample import Sample
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.supervision.base import Setup, Supervision, register_supervision

IGNORED = 0


def count_labels_per_cell(label_map: np.ndarray, stride: int) -> tuple[np.ndarray, ...]:
    """Row, column, label and pixel count for each label present in a cell, but `IGNORED`."""
    height, width = label_map.shape
    by_column = label_map.T  # contiguous, as masks are painted
    # Count runs, cut at cell borders, instead of pixels.
    begins = np.ones(by_column.shape, bool)
    np.not_equal(by_column[:, 1:], by_column[:, :-1], out=begins[:, 1:])
    begins[:, ::stride] = True
    starts = np.flatnonzero(begins)
    x, y = np.divmod(starts, height)
    labels = by_column[x, y]
    present = np.flatnonzero(np.bincount(labels))
    shape = -(-height // stride), -(-width // stride), len(present)
    keys = np.ravel_multi_index((y // stride, x // stride, np.searchsorted(present, labels)), shape)
    counts = np.bincount(keys, np.diff(starts, append=label_map.size) * (labels != IGNORED))
    found = np.flatnonzero(counts)
    row, column, label = np.unravel_index(found, shape)
    return row, column, present[label], counts[found]


class Segmentation(Supervision):
    """Output channels are the base classes, then the stuff classes, then any background."""

    level = "pixel"
    metric = "pixel_accuracy"

    def __init__(self, setup: Setup, *, objects: bool, stuff: bool, other_weight: float) -> None:
        super().__init__(setup)
        labels, self.stride = setup.labels, setup.stride
        self.require(labels.has_masks, "masks, and this benchmark has boxes only")
        self.require(labels.stuff_ids or not stuff, "stuff labels, which only ADE20K has")
        self.object_count = len(labels.class_ids) if objects else 0
        stuff_ids = labels.stuff_ids[: self.settings.MAX_STUFF_CLASSES] if stuff else []
        self.stuff_channels = {key: self.object_count + n for n, key in enumerate(stuff_ids)}
        self.weights = np.full(self.object_count + len(stuff_ids) + objects, other_weight)
        self.weights[: self.object_count] = 1
        self.conv = nn.Conv2d(setup.channels, len(self.weights), 3, padding=1)

    def label_map(self, sample: Sample) -> np.ndarray:
        """Each pixel's channel plus one, or `IGNORED`."""
        ignored, count = len(self.weights) + 1, len(self.weights)
        layers = []
        if self.object_count or self.is_labelled([sample.record["image_id"]])[0]:
            layers += [
                (item, self.stuff_channels[item["category_id"]] + 1)
                for item in sample.record["stuff"]
                if item["category_id"] in self.stuff_channels
            ]
        if self.object_count:
            labelled = self.is_labelled([region["id"] for region in sample.regions])
            objects = [
                (
                    region,
                    region["category_id"] + 1 if known and "segmentation" in region else ignored,
                )
                for region, known in zip(sample.regions, labelled, strict=True)
            ]
            # Where masks overlap, as COCO's do, the smaller object is taken to be in front.
            layers += sorted(objects, key=lambda layer: -np.prod(layer[0]["bbox"][2:]))
            layers += [(item, ignored) for item in sample.ignored]
        unpainted = count if self.object_count else IGNORED
        meaning = np.array([unpainted, *range(1, count + 1), IGNORED], np.uint16)
        return meaning.take(sample.label_map(layers).T).T

    def targets(self, sample: Sample) -> dict[str, Any]:
        row, column, label, count = count_labels_per_cell(self.label_map(sample), self.stride)
        weight = count * self.weights[label - 1]
        return {"row": row, "column": column, "label": label - 1, "weight": weight}

    def forward(self, features: Features, targets: Targets) -> Tensor:
        """(N, h, w, channels) logits: one prediction for each cell, not for each row."""
        return self.conv(features.maps).permute(0, 2, 3, 1)

    def loss(self, prediction: Tensor, targets: Targets) -> Tensor:
        return -prediction.log_softmax(dim=3)[*_cells(prediction, targets), targets["label"]]

    def score(self, prediction: Tensor, targets: Targets) -> Tensor:
        return prediction.argmax(dim=3)[_cells(prediction, targets)] == targets["label"]


def _cells(prediction: Tensor, targets: Targets) -> tuple[Tensor, Tensor, Tensor]:
    _, rows, columns, _ = prediction.shape  # a trunk that rounds down has no cell for the rim
    row, column = targets["row"].clamp(max=rows - 1), targets["column"].clamp(max=columns - 1)
    return targets["image"], row, column


@register_supervision("fcn", weight=0.5, background_weight=0.1)
class Fcn(Segmentation):
    def __init__(self, setup: Setup) -> None:
        weight = setup.cfg.SUPERVISION.FCN.BACKGROUND_WEIGHT
        super().__init__(setup, objects=True, stuff=False, other_weight=weight)


@register_supervision("stuff", weight=0.5, max_stuff_classes=35)
class Stuff(Segmentation):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, objects=False, stuff=True, other_weight=1.0)


@register_supervision("object_background", weight=0.5, background_weight=0.1, max_stuff_classes=35)
class ObjectAndBackground(Segmentation):
    def __init__(self, setup: Setup) -> None:
        weight = setup.cfg.SUPERVISION.OBJECT_BACKGROUND.BACKGROUND_WEIGHT
        super().__init__(setup, objects=True, stuff=True, other_weight=weight)
