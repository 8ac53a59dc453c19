"""What the installed torch can do on this machine."""

import logging
import os
import shutil
from functools import cache

import torch

from adefs_d2.common.errors import UserError

logger = logging.getLogger(__name__)
LEAST_TORCH = "2.7"


def check_torch_version() -> None:
    """Refuse a torch that would fail later with a less clear message."""
    if torch.torch_version.TorchVersion(torch.__version__) < LEAST_TORCH:
        raise UserError(
            f"adefs needs torch {LEAST_TORCH} or later, but {torch.__version__} is installed."
        )


def default_device() -> str:
    """CUDA if torch can use it, else the CPU."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "cpu"
    if torch.cuda.is_available():
        return "cuda"
    if shutil.which("nvidia-smi"):
        _warn_of_unusable_gpu()
    return "cpu"


@cache
def _warn_of_unusable_gpu() -> None:
    cause = (
        f"its build for CUDA {torch.version.cuda} finds no GPU that it can use: check nvidia-smi"
        if torch.version.cuda
        else "it is a CPU build: install the CUDA builds of torch, torchvision and Detectron2"
    )
    logger.warning(
        "WARNING: this machine has an NVIDIA driver, but adefs is RUNNING ON THE CPU. "
        "With torch %s, %s. To choose the CPU, set MODEL.DEVICE cpu or give --device cpu.",
        torch.__version__,
        cause,
    )
