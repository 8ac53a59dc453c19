"""Writing that survives a kill or a full disk, and reading that names what is wrong."""

import fcntl
import hashlib
import json
import math
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from adefs_d2.common.errors import UserError

RESULTS_MARK = ".adefs-results"  # a file in each folder of labels that we wrote


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """A stream whose content replaces `path` only when all of it is on disk.

    A symbolic link is followed, and a file that exists keeps its permissions.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise UserError(f"Could not write {path}: it is not a regular file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_once(target.parent)
    partial = _partial_path(target)
    try:
        with partial.open("wb") as stream:
            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(stream, fcntl.LOCK_EX)
            if target.exists():
                shutil.copymode(target, partial)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
            partial.replace(target)  # while locked, or another machine may take it for abandoned
    except OSError as error:
        raise UserError(f"Could not write {path}: {error.strerror or error}.") from error
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """An empty folder that replaces `path`, and all that is in it, once it has been filled."""
    target = Path(os.path.realpath(path))
    partial, old = _partial_path(target), _partial_path(target.with_name(f"{target.name}.old"))
    try:
        partial.mkdir(parents=True)
        yield partial
        if target.exists():
            shutil.copymode(target, partial)
            target.rename(old)
        partial.rename(target)
    except OSError as error:
        raise UserError(f"Could not write {path}: {error.strerror or error}.") from error
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        for folder in (partial, old):
            shutil.rmtree(folder, ignore_errors=True)


def _partial_path(target: Path) -> Path:
    return target.with_name(f".{target.name}.{os.getpid()}.partial")


def _remove_abandoned(folder: Path, locked_name: str = "") -> None:
    """Delete the partial writes of processes that have ended.

    A folder does not show whether another machine is filling it, so only `locked_name`'s go.
    """
    for partial in folder.glob(".*.*.partial"):
        name, writer, _ = partial.name[1:].rsplit(".", 2)
        with suppress(OSError):  # in use on another machine, or another user's
            if not writer.isdecimal() or _is_running(int(writer)):
                continue
            if partial.is_dir():
                if name in (locked_name, f"{locked_name}.old"):
                    shutil.rmtree(partial)
            else:
                with partial.open("ab") as stream:
                    fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    partial.unlink()


# Listing a folder for each file written to it would take quadratic time.
_remove_abandoned_once = lru_cache(maxsize=1024)(_remove_abandoned)


def _is_running(process_id: int) -> bool:
    try:
        os.kill(process_id, 0)
    except (ProcessLookupError, OverflowError):
        return False
    return True


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    """Replace the file atomically."""
    with atomic_write(path) as stream:
        stream.write(content)


def write_json(path: Path, value: object) -> None:
    """Replace the file atomically with indented JSON."""
    write_bytes(path, json.dumps(value, indent=1).encode() + b"\n")


def remove_partial_writes(folder: Path) -> None:
    """Delete what killed writers left. Call it only while holding the folder's lock."""
    for partial in folder.glob(".*.*.partial"):
        if partial.is_file():
            partial.unlink()


def read_json(path: Path) -> Any:
    """The file's value. A fault raises `UserError`, which names the file."""
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"Could not read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not complete, valid JSON in UTF-8: {error}.") from error


def read_text(path: Path) -> str:
    """UTF-8, with or without a byte order mark. A fault raises `UserError`."""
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


@contextmanager
def locked(path: Path, *, wait: bool = False) -> Iterator[None]:
    """Be the only writer of `path`, by whatever link it is reached.

    A second one is refused, or with `wait` goes on when the first has finished or been killed.
    """
    target = Path(os.path.realpath(path))
    lock_file = target.with_name(f".{target.name}.lock")
    while True:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            lock = lock_file.open("a")
        except OSError as error:
            raise UserError(f"Could not write {path}: {error.strerror}.") from error
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                raise UserError(f"Another process is writing {path}. Wait for it.") from None
            if os.fstat(lock.fileno()).st_nlink == 0:
                continue  # its last holder deleted it while we waited
            try:
                _remove_abandoned(target.parent, target.name)
                yield
            finally:
                lock_file.unlink(missing_ok=True)
            return


def usable_folder(folder: Path, setting: str) -> Path:
    """Make `folder`, or say that `setting`, which chose it, must name another."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(
            f"The folder {folder} cannot be used: {error.strerror}. "
            f"Set {setting} to a folder that you can write to."
        ) from error
    return folder


def cache_folder() -> Path:
    """Where downloads and features are kept."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return usable_folder(home / "adefs", "the environment variable XDG_CACHE_HOME")


def sha256(content: bytes) -> str:
    """The checksum in hexadecimal."""
    return hashlib.sha256(content).hexdigest()


def file_checksum(path: Path) -> str:
    """The `sha256` of a file, which is never all in memory."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def is_clutter(name: str) -> bool:
    """Hidden files, and what macOS, file systems and network drives add to folders."""
    return name.startswith(".") or name in ("__MACOSX", "lost+found", "@eaDir")


def walk_files(folder: Path, depth: float = math.inf) -> Iterator[Path]:
    """Every file below `folder` in a fixed order, at most `depth` folders down.

    Clutter is passed over, and so are subfolders of our results, which must not become inputs.
    """
    return _walk(folder, (), depth)


def _walk(folder: Path, ancestors: tuple[Path, ...], depth: float) -> Iterator[Path]:
    """Unlike os.walk, this fails on an unreadable folder and stops at a link that loops."""
    if depth < 0 or (real := folder.resolve()) in ancestors:
        return
    if ancestors and (folder / RESULTS_MARK).exists():
        return
    files: list[str] = []
    folders: list[str] = []
    for entry in os.scandir(folder):
        if not is_clutter(entry.name):
            (folders if entry.is_dir() else files).append(entry.name)
    yield from (folder / name for name in sorted(files))
    for name in sorted(folders):
        yield from _walk(folder / name, (*ancestors, real), depth - 1)


def printable(path: Path | str) -> str:
    """A path as text, even if its bytes are not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def safe_file_name(text: str) -> str:
    """One path component made from a user's text."""
    name = re.sub(r"[^\w.-]+", "_", text).strip(".")
    return name.encode()[:100].decode(errors="ignore") or "_"  # file systems count bytes
