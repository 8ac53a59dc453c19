"""Tell where, in a 3x3 grid, a patch lies from the centre one."""

from typing import Any

import torch
from torch import Tensor, nn

from adefs_d2.data.mapper import Targets
from adefs_d2.data.sample import Sample
from adefs_d2.data.views import resize
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.supervision.base import Setup, register_supervision
from adefs_d2.modeling.supervision.self_supervised import SelfSupervised

CENTRE, NEIGHBOURS = 4, (0, 1, 2, 3, 5, 6, 7, 8)  # cells in reading order


# The authors' 1, divided as rotation's weight is.
@register_supervision("patch_location", weight=0.12)
class PatchLocation(SelfSupervised):
    """Self-supervised (Doersch et al. 2015). It has no output."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, share_of_short_side=1 / 3)
        self.linear = nn.Linear(2 * setup.channels, len(NEIGHBOURS))

    def targets(self, sample: Sample) -> dict[str, Any]:
        assert sample.image is not None
        square = resize(sample.image, 3 * self.side, 3 * self.side)
        cells = [cell for row in square.chunk(3, dim=1) for cell in row.chunk(3, dim=2)]
        label = int(sample.rng.integers(len(NEIGHBOURS)))
        pair = torch.stack([cells[CENTRE], cells[NEIGHBOURS[label]]])
        return {"pair": pair[None], "label": [label]}

    def forward(self, features: Features, targets: Targets) -> Tensor:
        assert features.trunk is not None
        pooled = features.trunk(targets["pair"].flatten(0, 1)).mean(dim=(2, 3))
        return self.linear(pooled.reshape(len(targets["pair"]), -1))
