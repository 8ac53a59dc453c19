"""One reader for each outside format, all yielding the same typed record. No torch."""

from adefs_d2.sources import ade2016, ade2021, ade_parquet, coco, cub, sun  # noqa: F401
from adefs_d2.sources.base import Source, SourceOptions, Task, register_source
from adefs_d2.sources.locate import open_source
from adefs_d2.sources.records import ClassInfo, LabelledImage, Part, Segment

__all__ = [
    "ClassInfo",
    "LabelledImage",
    "Part",
    "Segment",
    "Source",
    "SourceOptions",
    "Task",
    "open_source",
    "register_source",
]
