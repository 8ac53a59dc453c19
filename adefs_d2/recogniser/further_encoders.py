"""A recogniser's encoders beside its trunk, which its file keeps in half precision."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Self

import msgspec
import torch
from torch import Tensor, nn

from adefs_d2.common.errors import UserError
from adefs_d2.modeling.encoders import RegionEncoder, load_encoders
from adefs_d2.modeling.encoders.base import TimmEncoder
from adefs_d2.modeling.encoders.siglip import SiglipEncoder, is_siglip
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.frozen import widen_except

MAX_LAYERS = 100


class EncoderFacts(msgspec.Struct):
    """All that builds one encoder, but for its weights."""

    name: str
    width: Annotated[int, msgspec.Meta(ge=1, le=16_384)]
    architecture: dict[str, int]  # SigLIP's sizes; empty for one of timm's networks


class FurtherEncoders:
    """Builds them on first use, so `show` and `edit` never pay for them.

    Args:
        weights: of all of them, as a `ModuleList` names them.
    """

    def __init__(self, facts: Sequence[EncoderFacts], weights: dict[str, Tensor]) -> None:
        self.facts, self.weights = list(facts), weights

    @classmethod
    def download(cls, names: Sequence[str]) -> Self:
        """Those of MODEL.ENCODERS. SigLIP comes first, where a `NamePrior` looks for it."""
        encoders = load_encoders(sorted(names, key=is_siglip, reverse=True))
        modules = nn.ModuleList(encoders)
        facts = [EncoderFacts(item.name, item.width, item.architecture) for item in encoders]
        weights = modules.state_dict().items()
        further = cls(
            facts, {name: t.half() if t.is_floating_point() else t for name, t in weights}
        )
        further.modules = modules
        return further

    @property
    def width(self) -> int:
        return sum(item.width for item in self.facts)

    @property
    def siglip(self) -> EncoderFacts | None:
        """The one that can be compared with text."""
        return next((item for item in self.facts[:1] if item.architecture), None)

    @cached_property
    def modules(self) -> nn.ModuleList:
        try:
            with torch.random.fork_rng([]):
                modules = nn.ModuleList(map(_without_weights, self.facts))
            modules.load_state_dict(self.weights, assign=True)
            if not all(weight.abs().max().isfinite() for weight in modules.parameters()):
                raise ValueError("weights that are not finite")
        except Exception as error:  # each library refuses wrong sizes in its own way
            raise UserError(
                f"The recogniser's further encoders are damaged ({error!s:.200}). Teach it again."
            ) from error
        widen_except(modules, [".trunk."])
        return modules.requires_grad_(False).eval()

    def __call__(self, windows: Tensor, features: Features) -> Tensor:
        return encode(self.modules.to(windows.device), windows, features)


def encode(encoders: nn.ModuleList, windows: Tensor, features: Features) -> Tensor:
    """The encoders' unit vectors of each window, side by side."""
    return torch.cat([encoder(windows, features) for encoder in encoders], dim=1)


def _without_weights(facts: EncoderFacts) -> RegionEncoder:
    if facts.architecture.get("num_hidden_layers", 0) > MAX_LAYERS:
        raise ValueError("too many layers")
    encoder: RegionEncoder = (
        SiglipEncoder(facts.name, facts.architecture)
        if facts.architecture
        else TimmEncoder(facts.name, download=False)
    )
    if encoder.width != facts.width:
        raise ValueError("another width than its vectors have")
    return encoder
