"""Label every pixel with one 3x3 convolution: objects (FCN), stuff, or both.

The paper enlarges the logits to the input's size by nearest neighbour. All pixels of a cell then
share its logits, so the same loss follows from how many pixels of each label a cell has.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from detectron2.structures import ImageList
from torch import Tensor, nn

from adefs_d2.common.masks import RunLengthMap
from adefs_d2.data.mapper import Targets
from adefs_d2.data.sample import Sample
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.postprocessing import Output
from adefs_d2.modeling.supervision.base import Setup, Supervision, register_supervision

IGNORED = 0
FULLEST_FIRST = ("object_background", "fcn", "stuff")


def count_labels_per_cell(label_runs: RunLengthMap, stride: int) -> tuple[np.ndarray, ...]:
    """Row, column, label and pixel count for each label present in a cell, but `IGNORED`."""
    (height, width), counted = label_runs.shape, label_runs.labels != IGNORED
    x, top = np.divmod(label_runs.starts[counted], height)
    present, labels = np.unique(label_runs.labels[counted], return_inverse=True)
    # A run adds `stride` pixels to each cell from its top on, and takes them back from its
    # bottom on. Record those changes, shared between the two cells that each end falls across.
    shape = len(present), -(-width // stride), height // stride + 2
    cell, offset = np.divmod(np.stack([top, top + label_runs.lengths[counted]]), stride)
    keys, signs = (labels * shape[1] + x // stride) * shape[2] + cell, np.array([[1], [-1]])
    changes = np.stack([signs * (stride - offset), signs * offset])
    counts = np.bincount(np.stack([keys, keys + 1]).ravel(), changes.ravel()).cumsum()
    found = np.flatnonzero(counts != 0)
    label, place = np.divmod(found, shape[1] * shape[2])
    column, row = np.divmod(place, shape[2])
    return row, column, present[label].astype(np.int64), counts[found]


class Segmentation(Supervision):
    """Output channels are the base classes, then the stuff classes, then any background.

    Of the sources that are on, the fullest gives `sem_seg`, and another `sem_seg_<source>`.
    """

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
        fullest = next((n for n in FULLEST_FIRST if n in setup.cfg.SUPERVISION.SOURCES), self.name)
        self.field = "sem_seg" if fullest == self.name else f"sem_seg_{self.name}"
        names = labels.class_names[: self.object_count]
        names += [labels.stuff_names.get(key, f"stuff {key}") for key in stuff_ids]
        self.names = {self.field: names + ["background"] * objects}

    def label_map(self, sample: Sample) -> RunLengthMap:
        """Each pixel's channel plus one, the next number if outside the SHARE, or `IGNORED`."""
        count = len(self.weights)
        withheld, ignored = count + 1, count + 2
        has_stuff = self.object_count or self.is_labelled([sample.record["image_id"]])[0]
        layers = [
            (item, self.stuff_channels[item["category_id"]] + 1 if has_stuff else withheld)
            for item in sample.record["stuff"]
            if item["category_id"] in self.stuff_channels
        ]
        if self.object_count:
            labelled = self.is_labelled([region["id"] for region in sample.regions])
            objects = []
            for region, known in zip(sample.regions, labelled, strict=True):
                label = region["category_id"] + 1 if known else withheld
                objects.append((region, label if "segmentation" in region else ignored))
            # Where masks overlap, as COCO's do, the smaller object is taken to be in front.
            layers += sorted(objects, key=lambda layer: -np.prod(layer[0]["bbox"][2:]))
            layers += [(item, ignored) for item in sample.ignored]
        unpainted = count if self.object_count else IGNORED
        meaning = np.array([unpainted, *range(1, withheld + 1), IGNORED], np.uint16)
        label_runs = sample.label_map(layers)
        return label_runs._replace(labels=meaning[label_runs.labels])

    def targets(self, sample: Sample) -> dict[str, Any]:
        row, column, label, count = count_labels_per_cell(self.label_map(sample), self.stride)
        is_known = label <= len(self.weights)
        channel = (label - 1) * is_known  # a withheld pixel weighs as much as channel 0 would
        full_weight = count * self.weights[channel]
        weights = {"weight": full_weight * is_known, "full_weight": full_weight}
        return {"row": row, "column": column, "label": channel, **weights}

    def forward(self, features: Features, targets: Targets) -> Tensor:
        """(N, h, w, channels) logits: one prediction for each cell, not for each row."""
        return self.conv(features.maps).permute(0, 2, 3, 1)

    def loss(self, prediction: Tensor, targets: Targets) -> Tensor:
        return -prediction.log_softmax(dim=3)[*_cells(prediction, targets), targets["label"]]

    def predict(self, features: Features) -> dict[str, Any]:
        return {self.field: self.conv(features.maps).float()}

    def measure(self, outputs: Sequence[Output], targets: Targets) -> Tensor:
        """All pixels of a cell have its logits, so its first pixel speaks for them."""
        cells = [output[self.field][:, :: self.stride, :: self.stride] for output in outputs]
        guesses = ImageList.from_tensors([logits.argmax(dim=0) for logits in cells]).tensor
        return guesses[targets["image"], targets["row"], targets["column"]] == targets["label"]


def _cells(prediction: Tensor, targets: Targets) -> tuple[Tensor, Tensor, Tensor]:
    _, rows, columns, _ = prediction.shape  # a trunk that rounds down has no cell for the rim
    row, column = targets["row"].clamp(max=rows - 1), targets["column"].clamp(max=columns - 1)
    return targets["image"], row, column


@register_supervision("fcn", weight=0.5, background_weight=0.1)
class Fcn(Segmentation):
    """The base classes and the background."""

    def __init__(self, setup: Setup) -> None:
        weight = setup.cfg.SUPERVISION.FCN.BACKGROUND_WEIGHT
        super().__init__(setup, objects=True, stuff=False, other_weight=weight)


# The authors give no weight. This one did better than the FCN's on generated validation classes.
@register_supervision("stuff", weight=0.1, max_stuff_classes=35)
class Stuff(Segmentation):
    """The commonest stuff classes alone."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, objects=False, stuff=True, other_weight=1.0)


@register_supervision("object_background", weight=0.5, background_weight=0.1, max_stuff_classes=35)
class ObjectAndBackground(Segmentation):
    """The base classes, the commonest stuff classes and the background."""

    def __init__(self, setup: Setup) -> None:
        weight = setup.cfg.SUPERVISION.OBJECT_BACKGROUND.BACKGROUND_WEIGHT
        super().__init__(setup, objects=True, stuff=True, other_weight=weight)
