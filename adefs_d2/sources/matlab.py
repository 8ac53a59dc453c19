"""Reads a variable from a MATLAB file."""

import struct
import zlib
from io import BytesIO
from pathlib import Path
from typing import Any

from adefs_d2.common.errors import UserError

_HEADER_BYTES, _MATRIX, _COMPRESSED = 128, 14, 15
_LARGE_FIELD_BYTES = 50_000_000
_CHUNK_BYTES = 1 << 18  # stays in the processor's cache


def read_variable(path: Path, name: str, *, skip_large_fields: bool = False) -> Any:
    """With `skip_large_fields`, a struct's fields of over 50 MB may come back empty."""
    from scipy.io.matlab import loadmat

    try:
        content = path.read_bytes()
        stream = BytesIO(_without_large_fields(content) if skip_large_fields else content)
        return loadmat(stream, simplify_cells=True, variable_names=[name])[name]
    except FileNotFoundError:
        raise UserError(f"{path} is missing. It is part of the dataset's archive.") from None
    except Exception as error:  # SciPy's parser raises a dozen kinds
        raise UserError(f"{path} is damaged ({error!r}). Download it again.") from error


def _without_large_fields(content: bytes) -> bytes:
    """ADE20K's index has 560 MB of tables that nothing reads, and SciPy cannot skip a field.

    A file that is not one compressed little-endian variable comes back as it is.
    """
    header, body = content[:_HEADER_BYTES], content[_HEADER_BYTES + 8 :]
    tag = content[_HEADER_BYTES : _HEADER_BYTES + 8]
    if not header.endswith(b"IM") or tag != struct.pack("<II", _COMPRESSED, len(body)):
        return content
    inflater, compressed = zlib.decompressobj(), BytesIO(body)

    def read(count: int, keep: bool = True) -> bytes:
        chunks = []
        while count:
            data = inflater.unconsumed_tail or compressed.read(4096)
            chunk = inflater.decompress(data, min(count, _CHUNK_BYTES))
            if not (data or chunk):
                raise EOFError("the file is cut short")
            count -= len(chunk)
            chunks.append(chunk if keep else b"")
        return b"".join(chunks)

    _, remaining = struct.unpack("<II", read(8))
    elements = []
    while remaining > 0:
        kind, size = struct.unpack("<II", tag := read(8))
        size = 0 if kind >> 16 else size + -size % 8  # a small element lies in its own tag
        keep = kind != _MATRIX or size < _LARGE_FIELD_BYTES
        data = read(size, keep)
        elements.append(tag + data if keep else struct.pack("<II", _MATRIX, 0))
        remaining -= 8 + size
    return b"".join([header, struct.pack("<II", _MATRIX, sum(map(len, elements))), *elements])
