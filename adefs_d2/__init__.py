"""Recognise rare object categories from a few examples, on Detectron2."""

__version__ = "0.1.0"
