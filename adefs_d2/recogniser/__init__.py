"""Teach a recogniser from a few examples, predict with it, check it, correct it and export it."""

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
