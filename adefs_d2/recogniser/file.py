"""The recogniser file: safetensors, with one JSON description. Opening it runs no code.

Tensors are named `model.*`, `head.*`, `examples.NAME` (a row for each example), `unrelated.NAME`,
`encoders.*`, `names.vectors` and `parts.PART.*`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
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
from adefs_d2.modeling.name_prior import NamePrior
from adefs_d2.modeling.query_head import QueryHead
from adefs_d2.recogniser.encoder import Encoder
from adefs_d2.recogniser.examples import MAX_EXAMPLES, Example, ExampleSet
from adefs_d2.recogniser.further_encoders import EncoderFacts, FurtherEncoders
from adefs_d2.recogniser.migration import from_format_1
from adefs_d2.recogniser.names import Names

FORMAT_VERSION, METADATA_KEY = 2, "adefs_recogniser"
READ_WHEN_USED = ("parts.", "encoders.")  # and only then checked
Mix = Literal["pooled", "summary", "both"]


@dataclass
class Part:
    """An optional further model or table. A program that does not use it keeps it as it is."""

    settings: dict[str, Any]  # any JSON
    tensors: dict[str, Tensor]  # mapped from the file, so they cost nothing until they are used


@dataclass
class Content:
    """All that the file holds."""

    encoder: Encoder
    head: QueryHead
    examples: ExampleSet
    unrelated: dict[str, Tensor]  # as `fit_head` takes it; empty in a file from format 1
    parts: dict[str, Part] = field(default_factory=dict)
    names: Names | None = None  # if the head uses them


class Description(msgspec.Struct):
    """The file's JSON."""

    format_version: int
    settings: dict[str, Any]
    base_labels: LabelSpace  # sizes the model's heads
    box_growth: Annotated[float, msgspec.Meta(ge=0.1, le=10)]
    mix: Mix
    familiarity_mix: Mix
    labels: Annotated[list[str], msgspec.Meta(min_length=1)]
    examples: Annotated[list[Example], msgspec.Meta(max_length=MAX_EXAMPLES)]
    parts: dict[str, dict[str, Any]] = {}  # each one's settings
    encoders: list[EncoderFacts] = []  # beside the model
    uses_names: bool = False
    untaught: list[str] = []  # classes that have a name and no example; they follow `labels`
    descriptions: dict[str, str] = {}


def write_recogniser(path: Path, content: Content) -> None:
    """Atomically, through a link, and keeping the permissions of a file that it replaces."""
    encoder, head, examples = content.encoder, content.head, content.examples
    further, names = encoder.further, content.names
    assert head.familiarity is not None
    description = Description(
        FORMAT_VERSION,
        _portable(encoder.settings),
        encoder.model.labels,
        encoder.box_growth,
        head.mix,  # type: ignore[arg-type]
        head.familiarity.mix,  # type: ignore[arg-type]
        examples.labels,
        examples.items,
        {name: part.settings for name, part in content.parts.items()},
        encoders=further.facts if further else [],
        uses_names=names is not None,
        untaught=names.labels[len(examples.labels) :] if names else [],
        descriptions=names.descriptions if names else {},
    )
    groups = {
        "model": encoder.model.state_dict(),
        "head": head.state_dict(),
        "examples": examples.tensors,
        "unrelated": content.unrelated,
        "encoders": further.weights if further else {},
        "names": {"vectors": names.vectors} if names else {},
        **{f"parts.{name}": part.tensors for name, part in content.parts.items()},
    }
    tensors = {
        f"{group}.{name}": tensor.cpu().contiguous()
        for group, members in groups.items()
        for name, tensor in members.items()
    }
    metadata = {METADATA_KEY: msgspec.json.encode(description).decode()}
    write_bytes(path, safetensors.torch.save(tensors, metadata))


def read_recogniser(path: Path, device: str | None) -> Content:
    """A file of this format or an earlier one."""
    description, tensors = _read(path)
    # With MODEL.WEIGHTS set, a pretrained trunk is built without being downloaded.
    settings = _portable(description.settings) | {"MODEL.WEIGHTS": str(path)}
    cfg = config_from_settings(settings | on_device(device), origin=str(path))
    with torch.random.fork_rng([]):
        model = RegionClassifier(cfg, description.base_labels)
    further = FurtherEncoders(description.encoders, _group(tensors, "encoders"))
    encoder = Encoder(
        model, settings_of(cfg), description.box_growth, further if further.facts else None
    )
    mixes = description.mix, description.familiarity_mix
    head = QueryHead.blank(*mixes, encoder.widths, len(description.labels), further.width)
    names = _names(description, tensors, further, path)
    if names:
        sizes = len(description.labels), len(description.untaught), names.vectors.shape[1]
        head.prior = NamePrior(*sizes)
    modules = nn.ModuleDict({"model": model, "head": head})
    load_exactly(
        modules, tensors, path, skipped=("examples.", "unrelated.", "names.", *READ_WHEN_USED)
    )

    rows = {name: tensor.clone() for name, tensor in _group(tensors, "examples").items()}
    unrelated = {name: tensor.clone() for name, tensor in _group(tensors, "unrelated").items()}
    examples = ExampleSet.of(description.examples, rows, description.labels)
    if examples.labels != description.labels:
        raise UserError(f"{path} is damaged: its labels are not those of its examples.")
    encoded = rows.get("encoded", torch.zeros(0, 0))
    fits = (encoded.shape[1:], encoded.dtype) == ((further.width,), torch.float32)
    if not (fits and _fit(examples, unrelated, encoder.widths)):
        raise UserError(f"{path} is damaged: its vectors do not fit its examples and its model.")
    parts = {
        name: Part(settings, _group(tensors, f"parts.{name}"))
        for name, settings in description.parts.items()
    }
    return Content(encoder, head, examples, unrelated, parts, names)


def _names(
    description: Description, tensors: Mapping[str, Tensor], further: FurtherEncoders, path: Path
) -> Names | None:
    if not description.uses_names:
        return None
    labels, siglip = description.labels + description.untaught, further.siglip
    vectors = tensors.get("names.vectors", torch.zeros(0))
    if not siglip or vectors.shape != (len(set(labels)), siglip.width):
        raise UserError(f"{path} is damaged: its names do not fit its classes and its encoders.")
    return Names(siglip.name, labels, description.descriptions, vectors.float().clone())


def on_device(device: str | None) -> dict[str, str]:
    """The setting that moves a model to `device`, if one was asked for."""
    return {"MODEL.DEVICE": device} if device else {}


def _read(path: Path) -> tuple[Description, dict[str, Tensor]]:
    if not path.is_file():
        raise UserError(f"The recogniser {path} is not a file. `adefs teach` makes one.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(METADATA_KEY, "{}")
            fields = msgspec.json.decode(text, type=dict[str, Any])
            check_format_version(fields.get("format_version"), FORMAT_VERSION, path)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if fields["format_version"] == 1:
            fields, tensors = from_format_1(fields, tensors, path)
        description = msgspec.convert(fields, Description, str_keys=True)
    except (safetensors.SafetensorError, msgspec.MsgspecError) as error:
        raise UserError(f"{path} is damaged, or is not a recogniser: {error}.") from error
    used = (tensor for name, tensor in tensors.items() if not name.startswith(READ_WHEN_USED))
    if not all(tensor.float().isfinite().all() for tensor in used):
        raise UserError(f"{path} is damaged: it holds numbers that are not finite.")
    return description, tensors


def _group(tensors: Mapping[str, Tensor], group: str) -> dict[str, Tensor]:
    prefix = f"{group}."
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def _fit(examples: ExampleSet, unrelated: Mapping[str, Tensor], widths: tuple[int, int]) -> bool:
    for name, width in zip(("pooled", "summaries"), widths, strict=True):
        rows = examples.tensors.get(name)
        if rows is None or rows.shape[1:] != (width,) or rows.dtype != torch.float32:
            return False
        if unrelated and (name not in unrelated or unrelated[name].shape != (width,)):
            return False
    return all(rows.shape[:1] == (len(examples.items),) for rows in examples.tensors.values())


def _portable(settings: dict[str, Any]) -> dict[str, Any]:
    """What builds the model and its input, without the teaching machine's paths or precision."""
    return {
        key: value
        for key, value in settings.items()
        if key.startswith(("INPUT.", "MODEL.", "EPISODES."))
        and not key.startswith("MODEL.PROPOSAL_GENERATOR.")
        and key not in (*LOCAL_KEYS, "MODEL.WEIGHTS", "MODEL.PRECISION")
    }
