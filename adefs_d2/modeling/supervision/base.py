"""What a supervision source is."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils.registry import Registry
from torch import Tensor, nn
from torch.nn import functional as F

from adefs_d2.common.errors import UserError
from adefs_d2.common.seeds import derive_seed
from adefs_d2.data.batch import Targets
from adefs_d2.data.label_space import LabelSpace
from adefs_d2.data.sample import Sample
from adefs_d2.modeling.features import Features

SUPERVISION_REGISTRY = Registry("SUPERVISION")
# A source's name becomes that of a loss, of a config node and of a submodule.
RESERVED_NAMES = {"cls", "sources", "curriculum", *dir(nn.ModuleDict())}


@dataclass(frozen=True)
class Setup:
    cfg: CfgNode
    labels: LabelSpace
    channels: int  # of the feature map
    stride: int
    feature_size: int  # of a region's vector


class Supervision(nn.Module):
    """A head, its targets and its loss.

    Targets are arrays with a common number of rows: one for each region, one for the image, or
    any number for pixels. The loss is the mean over the rows of all processes, weighted by the
    optional target "weight". A weight of 0 marks a row without a label.
    """

    name: ClassVar[str]
    defaults: ClassVar[dict[str, Any]]
    level: ClassVar[Literal["region", "image", "pixel"]] = "region"
    metric: ClassVar[str] = "accuracy"  # what `score` measures

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.settings = setup.cfg.SUPERVISION[self.name.upper()]
        self._share_seed = setup.cfg.DATASETS.SHARE_SEED

    def targets(self, sample: Sample) -> Mapping[str, Any]:
        """Runs in a loader worker, on the CPU. Draw random numbers from `sample.rng`."""
        raise NotImplementedError

    def forward(self, features: Features, targets: Targets) -> Tensor:
        """The prediction for each row."""
        raise NotImplementedError

    def loss(self, prediction: Tensor, targets: Targets) -> Tensor:
        """One value a row. By default, cross-entropy against the target "label"."""
        return F.cross_entropy(prediction, targets["label"], reduction="none")

    def score(self, prediction: Tensor, targets: Targets) -> Tensor:
        """One value a row, from 0 to 1, averaged on base-val. By default, accuracy."""
        return prediction.argmax(dim=1) == targets["label"]

    def require(self, available: object, what: str) -> None:
        if not available:
            raise UserError(
                f"The supervision source {self.name!r} needs {what}. "
                "Remove it from SUPERVISION.SOURCES, or supply that."
            )

    def is_labelled(self, ids: Sequence[int]) -> np.ndarray:
        """Which regions or images are in the SHARE that carries this source's labels."""
        share = self.settings.SHARE if self.training else 1.0
        draws = [derive_seed(self._share_seed, self.name, key) / 2**63 for key in ids]
        return np.array(draws) <= share

    def weighted_targets(self, sample: Sample) -> Targets:
        targets = {key: _tensor(value) for key, value in self.targets(sample).items()}
        weight = targets.get("weight", torch.ones(len(next(iter(targets.values()))))).float()
        if self.level != "pixel":
            owners = (
                sample.regions if self.level == "region" else [{"id": sample.record["image_id"]}]
            )
            weight = weight * torch.from_numpy(self.is_labelled([item["id"] for item in owners]))
        return targets | {"weight": weight}


def _tensor(value: Any) -> Tensor:
    tensor = value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
    return tensor.float() if tensor.is_floating_point() else tensor


S = TypeVar("S", bound=type[Supervision])


def register_supervision(name: str, *, weight: float = 1.0, **settings: Any) -> Callable[[S], S]:
    """Make `name` usable in SUPERVISION.SOURCES, with the keys SUPERVISION.<NAME>.<SETTING>."""

    def register(source: S) -> S:
        if not re.fullmatch("[a-z][a-z0-9_]*", name):
            raise UserError(f"Name the source {name!r} in lower-case letters, digits and _ only.")
        if name in SUPERVISION_REGISTRY or name in RESERVED_NAMES:
            raise UserError(f"The source name {name!r} is taken. Choose another.")
        source.name = name
        defaults = {"weight": float(weight), "share": 1.0, **settings}
        source.defaults = {key.upper(): value for key, value in defaults.items()}
        SUPERVISION_REGISTRY._do_register(name, source)
        return source

    return register


def build_sources(setup: Setup, *, on_regions: bool) -> nn.ModuleDict:
    """The configured sources that work on regions, or those that work on the map."""
    sources = nn.ModuleDict()
    for name in setup.cfg.SUPERVISION.SOURCES:
        source = SUPERVISION_REGISTRY.get(name)
        if (source.level == "region") == on_regions:
            # Its own stream: a source starts the same, whichever others are on.
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(derive_seed(setup.cfg.SEED, name))
                sources[name] = source(setup)
    return sources
