"""Recognise rare object categories from a few examples, on Detectron2."""

import importlib
from typing import TYPE_CHECKING, Any

from adefs_d2.common.errors import UserError

if TYPE_CHECKING:
    from adefs_d2.config import add_adefs_config
    from adefs_d2.data.catalog import register_benchmark
    from adefs_d2.recogniser import Prediction, Recogniser

__version__ = "0.2.0"
__all__ = [
    "Prediction",
    "Recogniser",
    "UserError",
    "__version__",
    "add_adefs_config",
    "register_benchmark",
]
# These load torch, which the builder and `--help` do without.
_LAZY_MODULES = {
    "Prediction": "recogniser",
    "Recogniser": "recogniser",
    "add_adefs_config": "config",
    "register_benchmark": "data.catalog",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)
