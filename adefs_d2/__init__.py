"""Recognise rare object categories from a few examples, on Detectron2."""

from typing import TYPE_CHECKING

from adefs_d2.common.errors import UserError
from adefs_d2.common.lazy import lazy_names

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
__getattr__ = lazy_names(
    __name__,
    {
        "Prediction": "recogniser",
        "Recogniser": "recogniser",
        "add_adefs_config": "config",
        "register_benchmark": "data.catalog",
    },
)
