"""One file for each supervision source. Every file in this folder is imported."""

import importlib
import pkgutil

from adefs_d2.data.mapper import Targets
from adefs_d2.data.sample import Sample
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.supervision.base import (
    SUPERVISION_REGISTRY,
    Setup,
    Supervision,
    register_supervision,
)

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = [
    "SUPERVISION_REGISTRY",
    "Features",
    "Sample",
    "Setup",
    "Supervision",
    "Targets",
    "register_supervision",
]
