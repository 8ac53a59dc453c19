"""Sends each photo's results where the user asked, as they are made: `predict`'s and `find`'s.

With an output file, they go to a journal first. So memory stays flat, the file appears whole, and
the same command goes on after an interruption.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from adefs_d2.common.errors import UserError
from adefs_d2.common.shards import Shard
from adefs_d2.recogniser.picture_folder import PictureFolder
from adefs_d2.recogniser.progress import with_progress
from adefs_d2.sources import (
    LabelledImage,
    Photos,
    check_label_output,
    open_journal,
    output_format,
    write_labels,
)

logger = logging.getLogger(__name__)
RecordWriter = Callable[[Path, Iterable[Any]], None]


@dataclass
class Answer:
    """One photo's results."""

    image: LabelledImage  # with the results as its segments; one without a name is unknown
    text: str  # to print if there is no output file
    draw: Callable[[], Image.Image]
    records: Sequence[Any] = ()  # JSON values, for a `RecordWriter`


Answerer = Callable[[Iterable[LabelledImage]], Iterator[Answer]]


@dataclass
class Totals:
    """Of a whole run, including what an interrupted one had done."""

    photos: int = 0
    objects: Counter[str] = field(default_factory=Counter)  # by class; "" is unknown

    def count(self, image: LabelledImage) -> None:
        self.photos += 1
        self.objects.update(segment.name for segment in image.segments)


@dataclass
class Outputs:
    """Where results go. Making one refuses, before the slow work, what could not be written.

    Args:
        file: a file or, for some label formats, a folder. Without it, results are printed.
        format: one of `record_writers` or of the label formats. Default: by the file's suffix.
        pictures: a folder.
        inputs: paths that must not be overwritten.
        record_writers: the command's own formats, each named after its suffix.
        shard: its tag is added to the names of `file` and of the pictures.
    """

    file: Path | None
    format: str | None
    pictures: Path | None
    overwrite: bool
    inputs: Sequence[Path]
    record_writers: Mapping[str, RecordWriter] = field(default_factory=dict)
    shard: Shard | None = None

    def __post_init__(self) -> None:
        if self.pictures and self.pictures.is_file():
            raise UserError(f"--pictures {self.pictures} is a file. Give a folder.")
        if self.file:
            self.format = self._choose_format(self.file)
            self.file = self.own(self.file)
            check_not_an_input(self.file, self.inputs)
            self._check_file(self.file, self.format)
            if self.pictures and self.pictures.resolve().is_relative_to(self.file.resolve()):
                raise UserError(f"--pictures must lie outside --output {self.file}.")
        elif self.format:
            raise UserError("--format needs --output.")

    def own(self, output: Path) -> Path:
        """What this run writes for an output that the user named."""
        return self.shard.tagged(output) if self.shard else output

    def is_written(self, totals: Totals) -> bool:
        """A shard without usable photos writes empty results, or it would seem not to have run."""
        return bool(totals.photos or self.shard)

    @property
    def excluded(self) -> list[Path]:
        """For `open_photos`, which knows our pictures by name even if they lie among photos."""
        places = [self.file, self.pictures]
        inputs = [path.resolve() for path in self.inputs]
        return [p for p in places if p and not any(i.is_relative_to(p.resolve()) for i in inputs)]

    def deliver(
        self,
        photos: Photos,
        answer: Answerer,
        classes: Sequence[str],
        job: Mapping[str, object],
        show: Callable[[str], None],
        totals: Totals | None = None,
    ) -> Totals:
        """Answer and write all usable photos. Call `photos.check()` after reporting the totals.

        Args:
            job: all else that changes the results, so that another run's are not resumed.
            show: prints a photo's text, or how many photos were resumed.
            totals: an empty one, if it is to count more than usual.
        """
        tag = self.shard.tag if self.shard else ""
        pictures, totals = PictureFolder(self.pictures, self.overwrite, tag), totals or Totals()
        if not (self.file and self.format):
            for done in answer(photos.stream()):
                pictures.add(done.image.name, done.draw)
                totals.count(done.image)
                show(done.text)
            return totals

        job = {**job, "pictures": self.pictures and self.pictures.resolve(), "shard": tag}
        with open_journal(self.file, job) as journal:
            self._check_file(self.file, self.format)  # another run may have just finished
            pictures.reserve(extra["picture"] for extra in journal.extras())
            try:
                for done in answer(with_progress(journal.pending(photos), len(photos))):
                    picture = pictures.add(done.image.name, done.draw)
                    journal.add(done.image, {"records": done.records, "picture": picture})
            except KeyboardInterrupt:
                logger.warning("The results so far are kept. Repeat the command to go on.")
                raise
            if journal.resumed:
                show(f"Photos that an interrupted run had done: {journal.resumed}")
            for image, _ in journal:
                totals.count(image)
            if self.is_written(totals) and self.format in self.record_writers:
                records = (record for _, extra in journal for record in extra["records"])
                self.record_writers[self.format](self.file, records)
            elif self.is_written(totals):
                images, category_ids = photos.numbered(image for image, _ in journal)
                write_labels(self.file, self.format, images, classes, category_ids)
        return totals

    def _choose_format(self, file: Path) -> str:
        suffix = file.suffix.lower().removeprefix(".")
        if (self.format or suffix) not in self.record_writers:
            if self.record_writers and not self.format:
                endings = " or ".join(f".{name}" for name in self.record_writers)
                raise UserError(f"--output {file} must end in {endings}, or come with --format.")
            return output_format(file, self.format)
        if self.format not in (None, suffix):
            raise UserError(f"--output {file} must end in .{self.format} for that format.")
        return suffix

    def _check_file(self, file: Path, format: str) -> None:
        if format in self.record_writers:
            check_free(file, self.overwrite)
        else:
            check_label_output(file, format, self.overwrite)


def check_free(path: Path, overwrite: bool) -> None:
    """Refuse to write a file over a folder, or unasked over another file."""
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give the name of a file to write.")
    if path.exists() and not overwrite:
        raise UserError(f"{path} exists. Choose another name, or replace it with --overwrite.")


def check_not_an_input(output: Path, inputs: Iterable[Path]) -> None:
    """Not even --overwrite may replace an input, or a folder that holds one."""
    if any(path.resolve().is_relative_to(output.resolve()) for path in inputs):
        raise UserError(f"{output} is or holds one of the inputs. Choose another --output.")
