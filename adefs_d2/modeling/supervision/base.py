"""What a supervision source is."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar, Literal, Self, TypeVar

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F

from adefs_d2.common.errors import UserError
from adefs_d2.common.seeds import derive_seed
from adefs_d2.data.label_space import LabelSpace
from adefs_d2.data.mapper import TargetMaker, Targets
from adefs_d2.data.sample import Sample
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.losses import WeightedSum
from adefs_d2.modeling.postprocessing import Output

SUPERVISION_REGISTRY: dict[str, type["Supervision"]] = {}
SCORES = "label_scores"  # in an output whose input had labels: by source, each row's `score`


@dataclass(frozen=True)
class Setup:
    """What a source is built from. It should keep the values that it needs, not `cfg`."""

    cfg: CfgNode
    labels: LabelSpace
    channels: int  # of the feature map
    stride: int
    feature_size: int  # of a region's vector


class Supervision(nn.Module):
    """A head, its targets, its loss and its outputs.

    Targets are arrays with a common number of rows: one for each region, one for the image, or
    any number for pixels. The loss is the mean over the rows of all processes, weighted by the
    optional target "weight". A weight of 0 marks a row without a label. Such a row adds nothing
    but still counts as one in the mean, so that fewer labels do not make each of them heavier.
    """

    name: ClassVar[str]
    defaults: ClassVar[dict[str, Any]]
    level: ClassVar[Literal["region", "image", "pixel"]] = "region"
    metric: ClassVar[str] = "accuracy"  # what `score` or `measure` gives

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.settings = SimpleNamespace(**setup.cfg.SUPERVISION[self.name.upper()])
        self.names: dict[str, Any] = {}  # by output field: the names of its values or columns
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

    def predict(self, features: Features) -> Mapping[str, Any]:
        """The fields that the source adds to the model's output. It has no labels to read.

        A source on regions gives a row for each region, which goes into `instances`. Any other
        gives one for each image; (N, C, h, w) values for the map's cells are enlarged to pixels.
        """
        return {}

    def measure(self, outputs: Sequence[Output], targets: Targets) -> Tensor:
        """One value for each row of targets, from the model's outputs. By default, `score`."""
        return torch.cat([output[SCORES][self.name] for output in outputs])

    def add_scores(self, features: Features, outputs: Sequence[Output]) -> None:
        """Put `score` into the outputs of a labelled batch, unless `measure` does without it."""
        if self.name in features.targets and type(self).measure is Supervision.measure:
            targets = features.targets[self.name]
            prediction = self(features, targets).float()
            with torch.autocast(prediction.device.type, enabled=False):
                scores = self.score(prediction, targets)
            counts = torch.bincount(targets["image"], minlength=len(outputs)).tolist()
            for output, own in zip(outputs, scores.split(counts), strict=True):
                output.setdefault(SCORES, {})[self.name] = own

    def require(self, available: object, what: str) -> None:
        """Refuse the run, naming `what` the source needs, unless that is `available`."""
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
        """`targets` as tensors, with a "weight" that is 0 outside the SHARE.

        "full_weight", whose sum divides the loss, is what a row would weigh if it had a label.
        """
        targets = {key: _tensor(value) for key, value in self.targets(sample).items()}
        weight = targets.get("weight", torch.ones(len(next(iter(targets.values()))))).float()
        targets.setdefault("full_weight", torch.where(weight > 0, weight, 1.0))
        if self.level != "pixel":
            owners = (
                sample.regions if self.level == "region" else [{"id": sample.record["image_id"]}]
            )
            weight = weight * torch.from_numpy(self.is_labelled([item["id"] for item in owners]))
        return targets | {"weight": weight}


def field_of(outputs: Sequence[Output], name: str) -> Tensor:
    """A field of all the outputs' instances, joined."""
    fields = [output["instances"].get(name) for output in outputs]
    return torch.cat([getattr(field, "tensor", field) for field in fields])


def _tensor(value: Any) -> Tensor:
    tensor = value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))
    return tensor.float() if tensor.is_floating_point() else tensor


S = TypeVar("S", bound=type[Supervision])


def register_supervision(name: str, *, weight: float = 1.0, **settings: Any) -> Callable[[S], S]:
    """Make `name` usable in SUPERVISION.SOURCES, with the keys SUPERVISION.<NAME>.<SETTING>."""

    def register(source: S) -> S:
        if not re.fullmatch("[a-z][a-z0-9_]*", name):
            raise UserError(f"Name the source {name!r} in lower-case letters, digits and _ only.")
        # The name becomes that of a loss, of a config node and of a submodule.
        if name in {*SUPERVISION_REGISTRY, "cls", "sources", "curriculum", *dir(SourceSet())}:
            raise UserError(f"The source name {name!r} is taken. Choose another.")
        source.name = name
        defaults = {"weight": float(weight), "share": 1.0, **settings}
        source.defaults = {key.upper(): value for key, value in defaults.items()}
        SUPERVISION_REGISTRY[name] = source
        return source

    return register


class SourceSet(nn.ModuleDict):
    """Supervision sources by name."""

    @classmethod
    def from_setup(cls, setup: Setup, *, on_regions: bool) -> Self:
        """The configured sources that work on regions, or those that work on the map."""
        sources = cls()
        for name in setup.cfg.SUPERVISION.SOURCES:
            source = SUPERVISION_REGISTRY[name]
            if (source.level == "region") == on_regions:
                # Its own stream: a source starts the same, whichever others are on.
                with torch.random.fork_rng(devices=[]):
                    torch.default_generator.manual_seed(derive_seed(setup.cfg.SEED, name))
                    sources[name] = source(setup)
        return sources

    def by_name(self) -> dict[str, Supervision]:
        return {name: item for name, item in self.items() if isinstance(item, Supervision)}

    def target_makers(self) -> dict[str, TargetMaker]:
        """For a mapper."""
        return {name: source.weighted_targets for name, source in self.by_name().items()}

    def losses(self, features: Features) -> dict[str, WeightedSum]:
        """Each source's loss times its WEIGHT, computed in full precision."""
        losses = {}
        for name, source in self.by_name().items():
            targets = features.targets[name]
            prediction = source(features, targets).float()
            with torch.autocast(prediction.device.type, enabled=False):
                rows = source.settings.WEIGHT * source.loss(prediction, targets)
            losses[name] = WeightedSum.of(rows, targets["weight"], targets["full_weight"])
        return losses

    def predict(self, features: Features) -> dict[str, Any]:
        """The output fields of all the sources."""
        fields: dict[str, Any] = {}
        for source in self.by_name().values():
            fields |= source.predict(features)
        return fields
