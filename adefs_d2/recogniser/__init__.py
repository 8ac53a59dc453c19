"""Teach a recogniser from a few examples, predict with it, check it, correct it and export it."""

from typing import TYPE_CHECKING

from adefs_d2.common.lazy import lazy_names

if TYPE_CHECKING:
    from adefs_d2.recogniser.detectron2_model import finder_config
    from adefs_d2.recogniser.finds import Find, PhotoFinds
    from adefs_d2.recogniser.overview import LeaveOneOut
    from adefs_d2.recogniser.predictions import Guess, Prediction
    from adefs_d2.recogniser.teaching import Recogniser

__all__ = [
    "Find",
    "Guess",
    "LeaveOneOut",
    "PhotoFinds",
    "Prediction",
    "Recogniser",
    "finder_config",
]
# `adefs predict` does without torch where it can.
__getattr__ = lazy_names(
    __name__,
    {
        "Find": "finds",
        "Guess": "predictions",
        "LeaveOneOut": "overview",
        "PhotoFinds": "finds",
        "Prediction": "predictions",
        "Recogniser": "teaching",
        "finder_config": "detectron2_model",
    },
)
