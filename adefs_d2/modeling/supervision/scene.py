"""Classify the scene from the average of the feature map, or of each cell of a grid over it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from adefs_d2.data.mapper import Targets
from adefs_d2.data.sample import Sample
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.postprocessing import Output
from adefs_d2.modeling.supervision.base import Setup, Supervision, register_supervision


@register_supervision("scene", weight=0.2, grid=1)
class Scene(Supervision):
    """Its outputs are the likeliest `scene` by name, and `scene_probabilities`."""

    level = "image"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.require(setup.labels.scenes, "scene labels, which only ADE20K has")
        self.labels = {scene: label for label, scene in enumerate(setup.labels.scenes)}
        self.linear = nn.Linear(setup.channels * self.settings.GRID**2, len(self.labels))
        self.names = {"scene_probabilities": setup.labels.scenes}

    def targets(self, sample: Sample) -> dict[str, Any]:
        scene = sample.record["scene"]
        return {"label": [self.labels.get(scene, 0)], "weight": [scene in self.labels]}

    def forward(self, features: Features, targets: Targets) -> Tensor:
        # Adaptive average pooling of each view's own cells, without the padding.
        maps, grid = features.maps, self.settings.GRID
        sizes = torch.tensor(features.sizes).to(maps.device, non_blocking=True)
        rows, columns = (
            _bin_shares(-(-size // features.stride), length, grid)
            for length, size in zip(maps.shape[2:], sizes.T, strict=True)
        )
        shares = torch.einsum("niy,njx->nijyx", rows, columns).flatten(3).flatten(1, 2)
        return self.linear((shares.to(maps.dtype) @ maps.flatten(2).mT).flatten(1))

    def predict(self, features: Features) -> dict[str, Any]:
        probabilities, names = self(features, {}).float().softmax(dim=1), list(self.labels)
        scenes = [names[label] for label in probabilities.argmax(dim=1).tolist()]
        return {"scene": scenes, "scene_probabilities": probabilities}

    def measure(self, outputs: Sequence[Output], targets: Targets) -> Tensor:
        probabilities = torch.stack([output["scene_probabilities"] for output in outputs])
        return probabilities.argmax(dim=1) == targets["label"]


def _bin_shares(used: Tensor, length: int, bins: int) -> Tensor:
    """(N, bins, length): each cell's part in each bin's mean, when the first `used` (N,) count."""
    used = used.clamp(max=length)[:, None, None]
    cell, number = (torch.arange(count, device=used.device) for count in (length, bins))
    start, end = number[:, None] * used, (number[:, None] + 1) * used  # both times `bins`
    inside = ((cell + 1) * bins > start) & (cell * bins < end)
    return inside / inside.sum(dim=2, keepdim=True)
