"""Classify the scene from the average of the feature map."""

from typing import Any

import torch
from torch import Tensor, nn

from adefs_d2.data.batch import Targets
from adefs_d2.data.sample import Sample
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.supervision.base import Setup, Supervision, register_supervision


@register_supervision("scene", weight=0.2)
class Scene(Supervision):
    level = "image"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.require(setup.labels.scenes, "scene labels, which only ADE20K has")
        self.labels = {scene: label for label, scene in enumerate(setup.labels.scenes)}
        self.linear = nn.Linear(setup.channels, len(self.labels))

    def targets(self, sample: Sample) -> dict[str, Any]:
        scene = sample.record["scene"]
        return {
            "label": [self.labels.get(scene, 0)],
            "weight": [scene in self.labels],
            "size": [[sample.view.height, sample.view.width]],
        }

    def forward(self, features: Features, targets: Targets) -> Tensor:
        # Padding is left out of the average.
        rows, columns = (
            torch.arange(length, device=features.maps.device) * features.stride < size[:, None]
            for length, size in zip(features.maps.shape[2:], targets["size"].T, strict=True)
        )
        inside = (rows[:, :, None] & columns[:, None]).flatten(1)
        shares = (inside / inside.sum(dim=1, keepdim=True)).to(features.maps.dtype)
        return self.linear((shares[:, None] @ features.maps.flatten(2).mT)[:, 0])
