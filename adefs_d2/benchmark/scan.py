"""Reads all of a source's images in parallel, keeping a journal so that a killed build resumes."""

import multiprocessing
import os
import signal
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

import msgspec
import numpy as np
from pycocotools import mask as coco_mask
from tqdm import tqdm

from adefs_d2 import __version__
from adefs_d2.benchmark.output import Workspace
from adefs_d2.benchmark.regions import find_regions
from adefs_d2.common.errors import UserError
from adefs_d2.common.files import file_checksum, safe_file_name, sha256, write_bytes
from adefs_d2.common.parallel import map_ahead
from adefs_d2.sources import LabelledImage, Source, Task

SAME_OBJECT_OVERLAP = 0.5  # intersection over union
Outcome = bytes | UserError  # a packed LabelledImage, or why there is none


@dataclass
class Scan:
    """The images that were read, and those that could not be."""

    images: list[LabelledImage] = field(default_factory=list)
    damaged: dict[str, str] = field(default_factory=dict)  # image name to reason
    resumed: int = 0
    twins: list[str] = field(default_factory=list)

    def drop_repeats(self) -> None:
        """Sort the images. One that came twice, by any name, could both train and test."""
        by_content: dict[str, LabelledImage] = {}
        for image in sorted(self.images, key=lambda image: image.file_name):
            if (first := by_content.setdefault(image.key or image.file_name, image)) is not image:
                self.twins.append(f"{image.file_name} is {first.file_name}")
                _add_new_objects(first, image)
        self.images = list(by_content.values())


def _add_new_objects(image: LabelledImage, twin: LabelledImage) -> None:
    """An object that both have, even if drawn twice or named otherwise, stays one region."""
    if image.segments and twin.segments:
        boxes = [np.array([item.box for item in each.segments], float) for each in (twin, image)]
        overlaps = coco_mask.iou(*boxes, [0] * len(image.segments)).max(axis=1)
        twin.segments = list(compress(twin.segments, overlaps < SAME_OBJECT_OVERLAP))
    image.segments = [*image.segments, *twin.segments]
    image.classes = [*image.classes, *twin.classes]


@dataclass(frozen=True)
class _Scanner:
    source: Source
    embedded_images: Path
    instances: bool

    def __call__(self, task: Task) -> Outcome:
        if task.name != task.name.encode(errors="replace").decode():
            raise UserError(f"The name {task.name!r} is not UTF-8, which JSON needs. Rename it.")
        try:
            image = find_regions(self.source.read(task), instances=self.instances)
        except UserError as error:
            return error
        if image.content is None and self.source.image_root:
            path = self.source.image_root / image.file_name
            image.key = file_checksum(path) if path.is_file() else ""
        if image.content is not None:
            image.key = sha256(image.content)
            # Named by content, so that rebuilding a folder never changes an image in use.
            image.file_name = f"{image.key[:8]}_{safe_file_name(image.file_name)}"
            write_bytes(self.embedded_images / image.file_name, image.content)
            image.content = None
        return msgspec.msgpack.encode(image)

    def key(self, task: Task) -> str:
        """Changes with anything that could change the outcome."""
        return task.fingerprint(__version__, self.instances, self.source.options)

    def is_intact(self, image: LabelledImage) -> bool:
        embedded = self.source.image_root is None
        return not embedded or (self.embedded_images / image.file_name).is_file()


def scan_source(
    source: Source,
    tasks: Iterable[Task],
    count: int,
    workspace: Workspace,
    *,
    instances: bool,
    workers: int,
) -> Scan:
    """Read the `count` tasks in `workers` processes, except those that an earlier run finished."""
    scanner, scan = _Scanner(source, workspace.embedded_images, instances), Scan()
    decoder = msgspec.msgpack.Decoder(LabelledImage)
    try:
        with (
            closing(sqlite3.connect(workspace.journal, isolation_level=None)) as journal,
            tqdm(total=count, desc="Reading images", unit="image", disable=None) as progress,
        ):
            journal.executescript(
                "PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;"
                "CREATE TABLE IF NOT EXISTS done (key TEXT PRIMARY KEY, image BLOB)"
            )

            def unfinished() -> Iterator[tuple[tuple[str, str], Task]]:
                for task in tasks:
                    key = scanner.key(task)
                    row = journal.execute("SELECT image FROM done WHERE key=?", (key,)).fetchone()
                    if row and scanner.is_intact(image := decoder.decode(row[0])):
                        scan.images.append(image)
                        scan.resumed += 1
                        progress.update()
                    else:
                        yield (task.name, key), task

            for (name, key), outcome in _run(scanner, unfinished(), min(workers, count)):
                if isinstance(outcome, UserError):
                    scan.damaged[name] = str(outcome)
                else:
                    journal.execute("INSERT OR REPLACE INTO done VALUES (?, ?)", (key, outcome))
                    scan.images.append(decoder.decode(outcome))
                progress.update()
    except sqlite3.Error as error:
        raise UserError(f"Could not use {workspace.journal}: {error}. Is the disk full?") from error
    except BrokenProcessPool:
        raise UserError(
            "A worker was killed, perhaps for lack of memory. Run again with fewer --workers."
        ) from None
    scan.drop_repeats()
    return scan


def _run(
    scanner: _Scanner, jobs: Iterable[tuple[tuple[str, str], Task]], workers: int
) -> Iterator[tuple[tuple[str, str], Outcome]]:
    if workers <= 1:
        yield from ((tag, scanner(task)) for tag, task in jobs)
        return
    context = multiprocessing.get_context("fork")  # workers inherit the source and any plugin
    with ProcessPoolExecutor(workers, context, _start_worker, (scanner,)) as pool:
        for (tag, _), outcome in map_ahead(pool, _scan_in_worker, jobs, 16 * workers):
            yield tag, outcome


_worker_scanner: Callable[[Task], Outcome]


def _start_worker(scanner: _Scanner) -> None:
    global _worker_scanner
    _worker_scanner = scanner
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _scan_in_worker(job: tuple[tuple[str, str], Task]) -> Outcome:
    return _worker_scanner(job[1])
