"""One file for each few-shot classifier. Every file in this folder is imported."""

import importlib
import pkgutil

from adefs_d2.fewshot.classifiers.base import CLASSIFIERS, Classifier, register_classifier

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["CLASSIFIERS", "Classifier", "register_classifier"]
