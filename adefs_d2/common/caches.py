"""Keeps a cache within its limit, by deleting the entries that were used longest ago."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def mark_as_used(entry: Path) -> None:
    with suppress(OSError):  # a shared cache may be read-only
        os.utime(entry)


def trim(entries: Iterable[Path], limit: float) -> int:
    """Delete files until at most `limit` bytes are left, and return how many those are."""
    found = []
    for path in entries:
        with suppress(FileNotFoundError):  # another run may be trimming too
            status = path.stat()
            found.append((status.st_mtime_ns, status.st_size, path))
    total = sum(size for _, size, _ in found)
    for _, size, path in sorted(found):
        if total <= limit:
            break
        path.unlink(missing_ok=True)
        total -= size
    return total
