"""A small, long-tailed dataset of drawn toys in ADE20K 2016's on-disk format."""

from .generate import generate_scenes

__all__ = ["generate_scenes"]
