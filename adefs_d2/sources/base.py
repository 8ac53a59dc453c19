"""What a format's reader, and its writer if it has one, must provide."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import sha256
from adefs_d2.sources.left_out import LeftOut
from adefs_d2.sources.records import ClassInfo, LabelledImage, Split

Purpose = Literal["build", "teach", "evaluate", "predict", "find"]


@dataclass(frozen=True)
class SourceOptions:
    """The flags that concern reading, and what the images are wanted for."""

    images: Path | None = None
    paper_files: Path | None = None
    box_crop: bool = False
    image_attributes: bool = False
    boxes_on: str | None = None  # "upright" or "stored", for photos with an EXIF turn
    purpose: Purpose = "build"
    exclude: tuple[Path, ...] = ()  # absolute paths of outputs, which are never inputs

    @property
    def needs_classes(self) -> bool:
        return self.purpose not in ("predict", "find")

    def excludes(self, path: Path) -> bool:
        return any(path.is_relative_to(output) for output in self.exclude)


@dataclass(frozen=True)
class Task:
    """One image to read, in any process."""

    name: str
    files: tuple[Path, ...]  # a resumed run reads the image again if one of these changed
    payload: Any = None

    def fingerprint(self, *settings: object) -> str:
        """Changes with the files, the payload and `settings`."""
        stats = [path.stat() for path in self.files if path.exists()]
        stamps = [(stat.st_size, stat.st_mtime_ns) for stat in stats]
        facts = (settings, self.name, self.files, stamps)
        return sha256(repr(facts).encode() + pickle.dumps(self.payload))


class Source(ABC):
    """A format's reader. It lists the images as tasks, and reads one at a time."""

    dataset: str  # chooses among the shipped class tables
    found_from_inside: ClassVar[bool] = True  # whether a child of the root may name it
    whole_images: ClassVar[bool] = False  # each image is one example of one class
    writes: ClassVar[str] = ""  # its name for --format, if it has a `write`
    output_suffix: ClassVar[str] = ""  # of the one file that it writes; none for a folder

    def __init__(self, root: Path, given: Path, options: SourceOptions) -> None:
        """`root` is what `recognises` accepted; `given` is `root` or the part of it to read."""
        self.root, self.given, self.options = root, given, options
        self.image_root: Path | None = root  # None if the images are embedded
        self.classes: list[ClassInfo] = []  # all of them, or none if the images name them
        self.attribute_names: list[str] = []
        self.attribute_table: Path | None = None  # a CSV that comes with the dataset
        self.notes: list[str] = []  # what the copy lacks, for the user
        self.left_out = LeftOut()

    @classmethod
    @abstractmethod
    def recognises(cls, path: Path) -> bool:
        """Whether this file or folder is a dataset in the format."""

    @abstractmethod
    def tasks(self) -> tuple[Iterable[Task], int]:
        """The images to read and their number."""

    @abstractmethod
    def read(self, task: Task) -> LabelledImage:
        """Raises `UserError` if the image or its labels are damaged."""

    def published_split(self) -> dict[int, Split]:
        """The class split of the dataset's own protocol."""
        raise UserError("--split paper: this dataset has no published split. Use --split counts.")

    @classmethod
    def write(cls, path: Path, images: Iterable[LabelledImage], classes: dict[str, int]) -> None:
        """Fill the empty folder `path`, or write the file if there is an `output_suffix`.

        `classes` maps each name that a segment may have to its id.
        """
        raise NotImplementedError


SOURCES: list[type[Source]] = []
S = TypeVar("S", bound=type[Source])


def is_plugin(source: type[Source]) -> bool:
    """Whether the reader comes from a user's file."""
    return not source.__module__.startswith("adefs_d2.")


def register_source(source: S) -> S:
    """A plugin's reader is asked before ours, since its format may resemble one of them."""
    SOURCES.insert(0 if is_plugin(source) else len(SOURCES), source)
    return source
