"""Keeps each photo's results on disk as they are made, so that an interrupted run goes on."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from adefs_d2 import __version__
from adefs_d2.common.errors import UserError
from adefs_d2.common.files import locked
from adefs_d2.sources.photos import Photos
from adefs_d2.sources.records import LabelledImage

_TABLES = """
    PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;
    CREATE TABLE IF NOT EXISTS job (settings TEXT);
    CREATE TABLE IF NOT EXISTS done (
        key TEXT PRIMARY KEY, image BLOB, file_name BLOB, path BLOB, extra TEXT
    );
    CREATE TABLE IF NOT EXISTS wanted (place INTEGER PRIMARY KEY, key TEXT);
    DELETE FROM wanted;
"""


class Journal:
    """The results so far. Iterating gives (image, extra) for this run's photos, in their order."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._lock = threading.Lock()  # photos may be read ahead in another thread
        self.resumed = 0  # photos that an earlier run had finished

    def pending(self, photos: Photos) -> Iterator[LabelledImage]:
        """`photos.stream()`, without those that are done and unchanged."""
        return photos.stream(self._is_done)

    def add(self, image: LabelledImage, extra: Any = None) -> None:
        """Keep a photo from `pending` with its results: its segments, and any JSON value."""
        is_file = isinstance(image.source, Path)
        content = None if is_file else image.file_bytes()
        packed = msgspec.msgpack.encode(replace(image, file_name="", source=None, content=content))
        path = os.fsencode(image.source) if is_file else None
        row = (image.key, packed, os.fsencode(image.file_name), path, json.dumps(extra))
        with self._lock:
            self._database.execute("INSERT OR REPLACE INTO done VALUES (?, ?, ?, ?, ?)", row)

    def __iter__(self) -> Iterator[tuple[LabelledImage, Any]]:
        decoder = msgspec.msgpack.Decoder(LabelledImage)
        for packed, file_name, path, extra in self._database.execute(
            "SELECT image, file_name, path, extra FROM wanted CROSS JOIN done USING (key) "
            "ORDER BY place"
        ):
            image = decoder.decode(packed)
            image.file_name = os.fsdecode(file_name)
            image.source, image.content = Path(os.fsdecode(path)) if path else image.content, None
            yield image, json.loads(extra)

    def extras(self) -> Iterator[Any]:
        """The `extra` of every photo that is done, by this run or an earlier one."""
        return (json.loads(extra) for (extra,) in self._database.execute("SELECT extra FROM done"))

    def _is_done(self, key: str) -> bool:
        with self._lock:
            self._database.execute("INSERT INTO wanted (key) VALUES (?)", (key,))
            found = self._database.execute("SELECT 1 FROM done WHERE key=?", (key,)).fetchone()
        self.resumed += bool(found)
        return bool(found)


@contextmanager
def open_journal(output: Path, job: Mapping[str, object]) -> Iterator[Journal]:
    """The journal beside `output`, which no other process may write meanwhile.

    `job` holds all that changes the results, such as the recogniser's checksum: the results of
    another job are dropped. The journal is deleted when the block ends without an exception.
    """
    target = Path(os.path.realpath(output))
    path = target.with_name(f".{target.name}.journal")
    settings = json.dumps([__version__, job], sort_keys=True, default=str)
    with locked(output):
        try:
            database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            with closing(database):
                database.executescript(_TABLES)
                if database.execute("SELECT settings FROM job").fetchone() != (settings,):
                    database.executescript("DELETE FROM done; DELETE FROM job;")
                    database.execute("INSERT INTO job VALUES (?)", (settings,))
                yield Journal(database)
        except sqlite3.Error as error:
            raise UserError(
                f"Could not use {path}: {error}. Free some disk space, or delete it to start anew."
            ) from error
        path.unlink()
