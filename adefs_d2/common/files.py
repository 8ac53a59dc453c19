"""Writing that survives a kill or a full disk, and reading that names what is wrong."""

import fcntl
import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from adefs_d2.common.errors import UserError


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """A stream whose content replaces `path` only when all of it is on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        raise UserError(f"Could not write {path}: {error.strerror or error}.") from error
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with atomic_write(path) as stream:
        stream.write(content)


def write_json(path: Path, value: object) -> None:
    write_bytes(path, json.dumps(value, indent=1).encode() + b"\n")


def remove_partial_writes(folder: Path) -> None:
    """Delete what killed writers left. Call it only while holding the folder's lock."""
    for partial in folder.glob(".*.*.partial"):
        if partial.is_file():
            partial.unlink()


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"Could not read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not complete, valid JSON in UTF-8: {error}.") from error


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"Could not read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Keep a second process out of `folder`. The lock dies with its process."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("w") as lock:
        try:
            # Unlike flock, lockf is not inherited by forked workers that outlive a kill.
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise UserError(f"Another process is writing to {folder}. Wait for it.") from None
        yield


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "adefs"


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def is_clutter(name: str) -> bool:
    """Hidden files, and what macOS adds to archives."""
    return name.startswith(".") or name == "__MACOSX"


def walk_files(folder: Path) -> Iterator[Path]:
    """Every file below `folder` in a fixed order, without clutter."""
    return _walk(folder, ())


def _walk(folder: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    """Unlike os.walk, this fails on an unreadable folder and stops at a link that loops."""
    if (real := folder.resolve()) in ancestors:
        return
    entries = sorted(
        (entry.is_dir(), entry.name) for entry in os.scandir(folder) if not is_clutter(entry.name)
    )
    for is_folder, name in entries:
        yield from _walk(folder / name, (*ancestors, real)) if is_folder else [folder / name]


def safe_file_name(text: str) -> str:
    """One path component made from a user's text."""
    name = re.sub(r"[^\w.-]+", "_", text).strip(".")
    return name.encode()[:100].decode(errors="ignore") or "_"  # file systems count bytes
