"""Tell by how many quarter turns a crop was rotated."""

from typing import Any

from torch import Tensor, nn

from adefs_d2.data.mapper import Targets
from adefs_d2.data.sample import Sample
from adefs_d2.data.views import resize
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.supervision.base import Setup, register_supervision
from adefs_d2.modeling.supervision.self_supervised import SelfSupervised


# The authors' 10, which their code divides by the regions of an image: about 8.5 on ADE20K.
@register_supervision("rotation", weight=1.2)
class Rotation(SelfSupervised):
    """Self-supervised (Gidaris et al. 2018). It has no output."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, share_of_short_side=600 / 800)
        self.linear = nn.Linear(setup.channels, 4)

    def targets(self, sample: Sample) -> dict[str, Any]:
        assert sample.image is not None
        side = min(self.side, *sample.image.shape[1:])
        top, left = (sample.rng.integers(length - side + 1) for length in sample.image.shape[1:])
        crop = resize(sample.image[:, top : top + side, left : left + side], self.side, self.side)
        turns = int(sample.rng.integers(4))
        return {"crop": crop.rot90(turns, (1, 2))[None], "label": [turns]}

    def forward(self, features: Features, targets: Targets) -> Tensor:
        assert features.trunk is not None
        return self.linear(features.trunk(targets["crop"]).mean(dim=(2, 3)))
