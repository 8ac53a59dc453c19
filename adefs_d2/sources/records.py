"""The record that every reader yields."""

from typing import Literal

from msgspec import Struct

from adefs_d2.sources.label_runs import LabelRuns

Box = tuple[int, int, int, int]  # x, y, width, height in pixels of the upright image
Split = Literal["base", "novel_val", "novel_test"]


class ClassInfo(Struct):
    id: int
    name: str
    chain: list[str] = []  # WordNet concepts, from the root down to the class
    synset: str = ""
    attributes: list[float] | None = None


class Segment(Struct):
    class_id: int
    box: Box
    area: int
    mask: str | None = None  # COCO's compressed run lengths
    is_region: bool = True  # False for crowds and slivers: pixels that losses ignore
    crop_box: Box | None = None  # set where the dataset's protocol fixes it


class Part(Struct):
    class_id: int
    owner_class_id: int
    box: Box


class LabelledImage(Struct):
    """Objects come either as `segments` or as a `label_map` that is yet to be cut up."""

    file_name: str
    height: int
    width: int
    scene: str = ""
    segments: list[Segment] = []
    label_map: LabelRuns | None = None
    parts: list[Part] = []
    attributes: list[float] | None = None
    classes: list[ClassInfo] = []  # for formats that name their classes image by image
    content: bytes | None = None  # the image file, for formats that embed it
