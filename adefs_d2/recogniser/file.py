"""The recogniser file: safetensors, with one JSON description. Opening it runs no code."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import safetensors.torch
import torch
from torch import Tensor, nn

from adefs_d2.common.errors import UserError, check_format_version
from adefs_d2.common.files import write_bytes
from adefs_d2.config import config_from_settings, settings_of
from adefs_d2.data.label_space import LabelSpace
from adefs_d2.engine.checkpoints import LOCAL_KEYS
from adefs_d2.engine.weights import load_exactly
from adefs_d2.modeling import RegionClassifier
from adefs_d2.modeling.query_head import QueryHead
from adefs_d2.recogniser.encoder import Encoder
from adefs_d2.recogniser.examples import MAX_EXAMPLES, Example, ExampleSet

FORMAT_VERSION, METADATA_KEY = 1, "adefs_recogniser"


class _Version(msgspec.Struct):
    format_version: Any = None


class Description(msgspec.Struct):
    format_version: int
    settings: dict[str, Any]
    base_labels: LabelSpace  # sizes the model's heads
    box_growth: Annotated[float, msgspec.Meta(ge=0.1, le=10)]
    mix: Literal["pooled", "summary", "both"]
    labels: Annotated[list[str], msgspec.Meta(min_length=2)]
    examples: Annotated[list[Example], msgspec.Meta(max_length=MAX_EXAMPLES)]


def write_recogniser(path: Path, encoder: Encoder, head: QueryHead, examples: ExampleSet) -> None:
    model = encoder.model
    description = Description(
        FORMAT_VERSION,
        _portable(encoder.settings),
        model.labels,
        encoder.box_growth,
        head.mix,  # type: ignore[arg-type]
        list(examples.counts),
        examples.items,
    )
    state = _as_module(encoder, head, examples).state_dict()
    tensors = {name: tensor.cpu().contiguous() for name, tensor in state.items()}
    metadata = {METADATA_KEY: msgspec.json.encode(description).decode()}
    write_bytes(path, safetensors.torch.save(tensors, metadata))


def read_recogniser(path: Path, device: str | None) -> tuple[Encoder, QueryHead, ExampleSet]:
    description, tensors = _read(path)
    # With MODEL.WEIGHTS set, a pretrained trunk is built without being downloaded.
    settings = _portable(description.settings) | {"MODEL.WEIGHTS": str(path)}
    cfg = config_from_settings(settings | on_device(device), origin=str(path))
    with torch.random.fork_rng([]):
        encoder = Encoder(
            RegionClassifier(cfg, description.base_labels), settings_of(cfg), description.box_growth
        )
    head = QueryHead.blank(description.mix, encoder.widths, len(description.labels))
    pooled, summaries = (torch.zeros(len(description.examples), n) for n in encoder.widths)
    examples = ExampleSet(description.examples, pooled, summaries)
    if list(examples.counts) != description.labels:
        raise UserError(f"{path} is damaged: its labels are not those of its examples.")
    load_exactly(_as_module(encoder, head, examples), tensors, path)
    return encoder, head, examples


def on_device(device: str | None) -> dict[str, str]:
    return {"MODEL.DEVICE": device} if device else {}


def _read(path: Path) -> tuple[Description, dict[str, Tensor]]:
    if not path.is_file():
        raise UserError(f"The recogniser {path} is not a file. `adefs teach` makes one.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(METADATA_KEY, "{}")
            version = msgspec.json.decode(text, type=_Version).format_version
            check_format_version(version, FORMAT_VERSION, path)
            description = msgspec.json.decode(text, type=Description)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, msgspec.MsgspecError) as error:
        raise UserError(f"{path} is damaged, or is not a recogniser: {error}.") from error
    if not all(tensor.float().isfinite().all() for tensor in tensors.values()):
        raise UserError(f"{path} is damaged: it holds numbers that are not finite.")
    return description, tensors


def _portable(settings: dict[str, Any]) -> dict[str, Any]:
    """What builds the model and its input, without the teaching machine's paths or precision."""
    return {
        key: value
        for key, value in settings.items()
        if key.startswith(("INPUT.", "MODEL.", "EPISODES."))
        and key not in (*LOCAL_KEYS, "MODEL.WEIGHTS", "MODEL.PRECISION")
    }


def _as_module(encoder: Encoder, head: QueryHead, examples: ExampleSet) -> nn.Module:
    """Its state is the file's tensors."""
    vectors = nn.Module()
    vectors.register_buffer("pooled", examples.pooled)
    vectors.register_buffer("summaries", examples.summaries)
    return nn.ModuleDict({"model": encoder.model, "head": head, "examples": vectors})
