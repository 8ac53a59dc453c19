"""The pretrained networks that find objects, and how much time they may spend."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from adefs_d2.common.errors import UserError
from adefs_d2.modeling.finding.encoders import Encoders
from adefs_d2.modeling.finding.segmenter import Segmenter
from adefs_d2.modeling.trunks.timm_trunk import TimmTrunk

SEGMENTER = "facebook/sam2.1-hiera-tiny"
GENERIC_CELLS = Path(__file__).with_name("generic_cells.safetensors")


@dataclass(frozen=True)
class Preset:
    trunk: str  # timm's name
    patience: int  # rounds of prompts that may bring nothing new
    checks: int  # objects of a photo that the ROI heads see in a window of their own
    grid_side: int  # points along each side, where no examples guide them


PRESETS = {
    "default": Preset("vit_small_patch14_reg4_dinov2.lvd142m", 3, 8, 12),
    "accurate": Preset("vit_base_patch14_reg4_dinov2.lvd142m", 4, 8, 16),
}


def preset_named(name: str) -> Preset:
    if name not in PRESETS:
        raise UserError(f"There is no preset {name!r}. Choose from: {', '.join(PRESETS)}.")
    return PRESETS[name]


def generic_cells(preset: Preset) -> Tensor:
    """(M, D) clusters of the trunk's cells in everyday photos, from `benchmarks.finding.fit`."""
    return safetensors.torch.load_file(GENERIC_CELLS)[preset.trunk].float()


def build_encoders(preset: Preset, *, download: bool, with_trunk: bool = True) -> Encoders:
    """With pretrained weights on the CPU, or else without any, for a file's to be assigned."""
    try:
        # Building a network draws from the caller's generator.
        with torch.random.fork_rng([]), nullcontext() if download else torch.device("meta"):
            trunk = TimmTrunk.frozen(preset.trunk, download=download) if with_trunk else None
            sam = _sam(download)
    except (UserError, OSError) as error:
        raise UserError(
            f"Could not download the weights that find objects ({SEGMENTER} and {preset.trunk}). "
            "The first use needs access to huggingface.co."
        ) from error
    return Encoders(trunk, Segmenter(sam)).requires_grad_(False).eval()


def _sam(download: bool) -> Any:
    from transformers import Sam2Config, Sam2Model, logging  # takes seconds to import

    if not download:
        return Sam2Model(Sam2Config())  # whose defaults are those of the tiny model
    logging.disable_progress_bar()
    return Sam2Model.from_pretrained(SEGMENTER, config=Sam2Config(), use_safetensors=True)
