"""Classify the scene from the average of the feature map."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from adefs_d2.data.mapper import Targets
from adefs_d2.data.sample import Sample
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.postprocessing import Output
from adefs_d2.modeling.supervision.base import Setup, Supervision, register_supervision


@register_supervision("scene", weight=0.2)
class Scene(Supervision):
    """Its outputs are the likeliest `scene` by name, and `scene_probabilities`."""

    level = "image"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.require(setup.labels.scenes, "scene labels, which only ADE20K has")
        self.labels = {scene: label for label, scene in enumerate(setup.labels.scenes)}
        self.linear = nn.Linear(setup.channels, len(self.labels))
        self.names = {"scene_probabilities": setup.labels.scenes}

    def targets(self, sample: Sample) -> dict[str, Any]:
        scene = sample.record["scene"]
        return {"label": [self.labels.get(scene, 0)], "weight": [scene in self.labels]}

    def forward(self, features: Features, targets: Targets) -> Tensor:
        # Padding is left out of the average.
        sizes = torch.tensor(features.sizes).to(features.maps.device, non_blocking=True)
        rows, columns = (
            torch.arange(length, device=features.maps.device) * features.stride < size[:, None]
            for length, size in zip(features.maps.shape[2:], sizes.T, strict=True)
        )
        inside = (rows[:, :, None] & columns[:, None]).flatten(1)
        shares = (inside / inside.sum(dim=1, keepdim=True)).to(features.maps.dtype)
        return self.linear((shares[:, None] @ features.maps.flatten(2).mT)[:, 0])

    def predict(self, features: Features) -> dict[str, Any]:
        probabilities, names = self(features, {}).float().softmax(dim=1), list(self.labels)
        scenes = [names[label] for label in probabilities.argmax(dim=1).tolist()]
        return {"scene": scenes, "scene_probabilities": probabilities}

    def measure(self, outputs: Sequence[Output], targets: Targets) -> Tensor:
        probabilities = torch.stack([output["scene_probabilities"] for output in outputs])
        return probabilities.argmax(dim=1) == targets["label"]
