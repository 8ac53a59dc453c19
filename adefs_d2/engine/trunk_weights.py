"""Starts a backbone from the weights of Detectron2's model zoo, of torchvision or of timm."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from detectron2.checkpoint.c2_model_loading import convert_c2_detectron_names
from detectron2.modeling import Backbone
from torch import Tensor

from adefs_d2.common.errors import UserError, some_of
from adefs_d2.modeling.trunks.paper_resnet import PaperResNet

# What the weights were trained with, which their files do not record.
TORCHVISION_SETTINGS = {
    "INPUT.FORMAT": "RGB",
    "MODEL.PIXEL_MEAN": [123.675, 116.28, 103.53],
    "MODEL.PIXEL_STD": [58.395, 57.12, 57.375],
    "MODEL.RESNETS.STRIDE_IN_1X1": False,
}
ZOO_SETTINGS = {
    "INPUT.FORMAT": "BGR",
    "MODEL.PIXEL_MEAN": [103.53, 116.28, 123.675],
    "MODEL.PIXEL_STD": [1.0, 1.0, 1.0],
    "MODEL.RESNETS.NORM": "FrozenBN",  # the statistics are folded into the weights
}
TORCHVISION_TO_DETECTRON2 = [
    (r"^(conv1|bn1)\.", r"stem.\1."),
    (r"^layer(\d)", lambda stage: f"res{int(stage[1]) + 1}"),
    (r"\bbn(\d)", r"conv\1.norm"),
    (r"downsample\.0", "shortcut"),
    (r"downsample\.1", "shortcut.norm"),
]
# A classification network has no pyramid, and folded weights have no statistics.
OPTIONAL = re.compile(
    r"^fpn_|^top_block\.|\.num_batches_tracked$|\.running_(mean|var)$|^(mean|std)$"
)


@dataclass
class TrunkWeights:
    """A file that adefs did not write, of which only the backbone is used."""

    path: Path
    weights: dict[str, Tensor]
    settings: Mapping[str, Any]  # that Detectron2's backbones need for these weights

    @classmethod
    def of(cls, path: Path, content: Mapping[str, Any]) -> Self:
        """From what `read_weight_file` gave."""
        nested = (content.get(key) for key in ("model", "state_dict", "blobs"))
        state = next((item for item in nested if isinstance(item, Mapping)), content)
        weights = {
            name.removeprefix("module."): torch.as_tensor(value)
            for name, value in state.items()
            if isinstance(value, Tensor | np.ndarray) and not name.endswith("_momentum")
        }
        if "conv1_w" in weights:
            return cls(path, convert_c2_detectron_names(weights)[0], ZOO_SETTINGS)
        if "layer1.0.conv1.weight" in weights or content.get("__author__") == "torchvision":
            return cls(path, weights, TORCHVISION_SETTINGS)
        return cls(path, weights, ZOO_SETTINGS if "__author__" in content else {})

    def load_into(self, backbone: Backbone) -> bool:
        """Returns whether every layer got weights. A pyramid's own may be left as they are."""
        given = {_short_name(name): tensor for name, tensor in self.weights.items()}
        wanted = {name: _short_name(name) for name in backbone.state_dict()}
        if isinstance(backbone, PaperResNet):
            wanted = {name: backbone.detectron2_name(name) for name in wanted}
            given = backbone.neutral_shortcut() | given
        state, faults = {}, []
        for name, tensor in backbone.state_dict().items():
            if (found := given.get(wanted[name])) is None:
                faults += [] if OPTIONAL.search(wanted[name]) else [f"{name} is missing"]
            elif found.shape != tensor.shape:
                faults.append(f"{name} has shape {list(found.shape)}, not {list(tensor.shape)}")
            else:
                state[name] = found
        stages = {name.split(".")[0] for name in wanted.values() if name.startswith("res")}
        faults += [
            f"{name} has no place"
            for name in given.keys() - wanted.values()
            if name.split(".")[0] in stages and name.endswith("conv1.weight")
        ]
        if faults:
            raise UserError(
                f"{self.path} is not a checkpoint of adefs, and does not fit the backbone: "
                f"{some_of(faults, 4, '; ')}. Check MODEL.BACKBONE.NAME and MODEL.RESNETS.DEPTH."
            )
        backbone.load_state_dict(backbone.state_dict() | state)
        return all(name in state for name, _ in backbone.named_parameters())


def _short_name(name: str) -> str:
    """The name within Detectron2's bare ResNet, whoever named or wrapped it."""
    name = re.sub(r"^(backbone\.|bottom_up\.|network\.)+", "", name)
    for pattern, replacement in TORCHVISION_TO_DETECTRON2:
        name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
    return name
