"""Predict the attributes of a region's class."""

from typing import Any

from adefs_d2.data.sample import Sample
from adefs_d2.modeling.supervision.base import Setup, register_supervision
from adefs_d2.modeling.supervision.multi_label import MultiLabel


@register_supervision("attributes", weight=25, negative_share=0.05)
class Attributes(MultiLabel):
    """Trained on those of the class or, where the data has them, of the image."""

    def __init__(self, setup: Setup) -> None:
        labels = setup.labels
        available = any(labels.class_attributes) or labels.has_image_attributes
        self.require(available, "attributes for the base classes (adefs build --attributes CSV)")
        graded = any(0 < value < 1 for row in labels.class_attributes for value in row)
        super().__init__(setup, labels.attribute_names, graded=graded)

    def targets(self, sample: Sample) -> dict[str, Any]:
        return self.sampled(*sample.attributes(self.linear.out_features), sample)
