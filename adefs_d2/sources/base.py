"""What a reader must provide."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from adefs_d2.common.errors import UserError
from adefs_d2.sources.records import ClassInfo, LabelledImage, Split


@dataclass(frozen=True)
class SourceOptions:
    images: Path | None = None
    paper_files: Path | None = None
    box_crop: bool = False
    image_attributes: bool = False


@dataclass(frozen=True)
class Task:
    """One image to read, in any process."""

    name: str
    files: tuple[Path, ...]  # a resumed build reads the image again if one of these changed
    payload: Any = None


class Source(ABC):
    dataset: str  # chooses among the shipped class tables
    found_from_inside: ClassVar[bool] = True  # whether a child of the root may name it
    whole_images: ClassVar[bool] = False  # each image is one example of one class

    def __init__(self, root: Path, given: Path, options: SourceOptions) -> None:
        """`root` is what `recognises` accepted; `given` is `root` or the part of it to read."""
        self.root, self.given, self.options = root, given, options
        self.image_root: Path | None = root  # None if the images are embedded
        self.classes: list[ClassInfo] = []  # all of them, or none if the images name them
        self.attribute_names: list[str] = []
        self.attribute_table: Path | None = None  # a CSV that comes with the dataset
        self.notes: list[str] = []  # what the copy lacks, for the user

    @classmethod
    @abstractmethod
    def recognises(cls, path: Path) -> bool: ...

    @abstractmethod
    def tasks(self) -> tuple[Iterable[Task], int]:
        """The images to read and their number."""

    @abstractmethod
    def read(self, task: Task) -> LabelledImage:
        """Raises `UserError` if the image or its labels are damaged."""

    def published_split(self) -> dict[int, Split]:
        """The class split of the dataset's own protocol."""
        raise UserError("--split paper: this dataset has no published split. Use --split counts.")


SOURCES: list[type[Source]] = []
S = TypeVar("S", bound=type[Source])


def register_source(source: S) -> S:
    """A plugin's reader is asked before ours, since its format may resemble one of them."""
    SOURCES.insert(len(SOURCES) if source.__module__.startswith("adefs_d2.") else 0, source)
    return source
