"""Every outside label format, read and written, behind one registry and one record. No torch."""

from adefs_d2.sources import (  # noqa: F401
    ade2016,
    ade2021,
    ade_parquet,
    coco,
    csv_boxes,
    cub,
    cvat,
    labelme,
    sun,
    voc,
    yolo,
)
from adefs_d2.sources.base import Source, SourceOptions, Task, register_source
from adefs_d2.sources.class_names import class_key
from adefs_d2.sources.journal import Journal, open_journal
from adefs_d2.sources.locate import open_source
from adefs_d2.sources.photos import Photos, open_photos
from adefs_d2.sources.records import ClassInfo, LabelledImage, Part, Segment, detection
from adefs_d2.sources.shots import draw_shots
from adefs_d2.sources.writing import check_label_output, label_writers, output_format, write_labels

__all__ = [
    "ClassInfo",
    "Journal",
    "LabelledImage",
    "Part",
    "Photos",
    "Segment",
    "Source",
    "SourceOptions",
    "Task",
    "check_label_output",
    "class_key",
    "detection",
    "draw_shots",
    "label_writers",
    "open_journal",
    "open_photos",
    "open_source",
    "output_format",
    "register_source",
    "write_labels",
]
