"""The record that every reader yields and every writer takes."""

import math
from collections.abc import Iterable, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace
from PIL import Image

from adefs_d2.common.files import sha256
from adefs_d2.common.images import Window, read_image, read_window
from adefs_d2.sources.label_runs import LabelRuns

Box = tuple[int, int, int, int]  # x, y, width, height in pixels of the upright image
ExactBox = tuple[float, float, float, float]  # the same, before rounding
Split = Literal["base", "novel_val", "novel_test"]


class ClassInfo(Struct):
    """A class of a dataset. Only `id` and `name` are needed."""

    id: int
    name: str
    chain: list[str] = []  # WordNet concepts, from the root down to the class
    synset: str = ""
    attributes: list[float] | None = None


class Segment(Struct, omit_defaults=True):
    """One object: its class, the pixels that its box touches, and perhaps its mask."""

    class_id: int
    box: Box
    area: int
    mask: str | None = None  # COCO's compressed run lengths
    is_region: bool = True  # False for crowds and slivers: pixels that losses ignore
    crop_box: Box | None = None  # set where the dataset's protocol fixes it
    name: str = ""  # of the class; `open_photos` fills it in
    exact_box: ExactBox | None = None
    id: int | None = None  # of its COCO annotation
    score: float | None = None


class Part(Struct):
    """A part of an object, such as a chair's leg."""

    class_id: int
    owner_class_id: int
    box: Box


class LabelledImage(Struct, omit_defaults=True):
    """An upright image. Objects come as `segments`, or as a `label_map` yet to be cut up.

    A reader gives the first three fields and what its format has of the next. `open_photos`
    fills in those from `source` on.
    """

    file_name: str  # relative to the dataset's image folder
    height: int
    width: int
    scene: str = ""
    segments: list[Segment] = []
    label_map: LabelRuns | None = None
    parts: list[Part] = []
    attributes: list[float] | None = None
    classes: list[ClassInfo] = []  # for formats that name their classes image by image
    content: bytes | None = None  # the image file, for formats that embed it
    id: int | str | None = None  # in its COCO file
    is_whole: bool = False  # its one segment stands for the whole image
    left_out: list[tuple[str, str]] = []  # the reason and the description of each unused label
    source: Any = None  # a Path, the bytes of a file, or a Pillow image
    name: str = ""  # what to call it in results and messages
    crowds: list[Segment] = []  # moved here from `segments`
    key: str = ""  # identifies it in a journal, or by its content in a build

    def read(self, scale: float = 1.0) -> Image.Image:
        """The upright RGB pixels, perhaps reduced, but not below `scale`."""
        if isinstance(self.source, Image.Image):
            return self.source
        return read_image(self.source, scale)[0]

    def read_window(self, window: Window, scale: float = 1.0) -> Image.Image:
        """As `read`, for (left, top, right, bottom) only. This spares memory on large photos."""
        if isinstance(self.source, Image.Image):
            return self.source.crop(window)
        return read_window(self.source, window, scale)

    def checksum(self) -> str:
        """The SHA-256 of the file, or of the pixels if there is no file."""
        if isinstance(self.source, Image.Image):
            return sha256(self.source.tobytes())
        return sha256(self.file_bytes())

    def file_bytes(self) -> bytes:
        """The image file; a PNG for pixels in memory."""
        if isinstance(self.source, Image.Image):
            self.source.save(stream := BytesIO(), "PNG")
            return stream.getvalue()
        return self.source.read_bytes() if isinstance(self.source, Path) else self.source

    def with_segments(self, segments: Iterable[Segment]) -> "LabelledImage":
        """A copy with other objects, such as results to write."""
        return replace(self, segments=list(segments))


def touched_pixels(box: Sequence[float]) -> Box:
    """The box rounded outwards, at least one pixel a side."""
    x, y, width, height = box
    left, top = math.floor(x), math.floor(y)
    right, bottom = math.ceil(round(x + width, 6)), math.ceil(round(y + height, 6))
    return left, top, max(1, right - left), max(1, bottom - top)


def detection(
    name: str,
    box: Sequence[float],
    score: float | None = None,
    mask: str | None = None,
    id: int | None = None,
) -> Segment:
    """A result to write. `box` is (x, y, width, height), and `mask` covers the whole image."""
    x, y, width, height = map(float, box)
    exact = (x, y, width, height)
    pixels, score = touched_pixels(exact), None if score is None else float(score)
    area = pixels[2] * pixels[3]
    return Segment(0, pixels, area, mask, name=name, exact_box=exact, id=id, score=score)
