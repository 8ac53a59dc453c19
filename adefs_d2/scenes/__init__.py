"""A small, long-tailed dataset of drawn toys in ADE20K 2016's on-disk format."""

from adefs_d2.scenes.generate import generate_scenes

__all__ = ["generate_scenes"]
