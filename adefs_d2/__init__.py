"""Recognise rare object categories from a few examples, on Detectron2."""

from typing import TYPE_CHECKING

from adefs_d2.common.errors import UserError

if TYPE_CHECKING:
    from adefs_d2.recogniser import Prediction, Recogniser

__version__ = "0.1.0"
__all__ = ["Prediction", "Recogniser", "UserError", "__version__"]


def __getattr__(name: str) -> type:
    """The recogniser loads torch, which the builder and `--help` do without."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import adefs_d2.recogniser

    return getattr(adefs_d2.recogniser, name)
