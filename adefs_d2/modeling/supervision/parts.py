"""Predict the set of parts that a region's class has."""

from typing import Any

import numpy as np

from adefs_d2.data.sample import Sample
from adefs_d2.modeling.supervision.base import Setup, register_supervision
from adefs_d2.modeling.supervision.multi_label import MultiLabel


@register_supervision("parts", weight=25, negative_share=0.05, none_is_negative=True)
class Parts(MultiLabel):
    """A class has the parts that were drawn on any of its base-train regions."""

    authors_vocabulary_size = 113

    def __init__(self, setup: Setup) -> None:
        class_parts = setup.labels.class_parts
        vocabulary = sorted({part for parts in class_parts for part in parts})
        self.require(vocabulary, "part annotations on base-train regions, which only ADE20K has")
        names = [setup.labels.part_names.get(part, f"part {part}") for part in vocabulary]
        super().__init__(setup, names)
        self.table = np.array([np.isin(vocabulary, parts) for parts in class_parts], np.float32)

    def targets(self, sample: Sample) -> dict[str, Any]:
        present = self.table[sample.classes]
        # A region with no part has no average precision, so it is left out of validation.
        known = present.any(axis=1) | (self.training and self.settings.NONE_IS_NEGATIVE)
        return self.sampled(present, known, sample)
