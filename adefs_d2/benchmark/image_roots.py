"""`image_root.json`: where a benchmark's images are.

It stands apart so that the annotations do not depend on a location.
"""

from contextlib import suppress
from pathlib import Path

import msgspec

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import read_json, write_json

IMAGE_ROOT_FILE = "image_root.json"
EXAMPLE = '{"image_roots": ["/path/to/images"]}'


class _Record(msgspec.Struct, omit_defaults=True):
    image_roots: list[str]
    # Two files cannot change in one step, so the roots of annotations that are about to replace
    # the present ones wait here, under the fingerprint of those annotations.
    pending: dict[str, list[str]] = {}


def read_image_roots(folder: Path, fingerprint: str) -> list[Path]:
    """Where to look for the images of the annotations with this fingerprint, in order."""
    record = _read(folder / IMAGE_ROOT_FILE)
    roots = [*record.pending.get(fingerprint, []), *record.image_roots]
    return [(folder / root).resolve() for root in roots]


def announce_image_roots(folder: Path, fingerprint: str, roots: list[str]) -> None:
    """Record the roots of annotations that are about to be written, beside the present ones."""
    record = _Record([])
    with suppress(UserError):  # rebuilding is also how a damaged record is repaired
        record = _read(folder / IMAGE_ROOT_FILE)
    record.pending[fingerprint] = roots
    write_json(folder / IMAGE_ROOT_FILE, msgspec.to_builtins(record))


def write_image_roots(folder: Path, roots: list[str]) -> None:
    """Replace the record. Relative roots start from `folder`."""
    write_json(folder / IMAGE_ROOT_FILE, msgspec.to_builtins(_Record(roots)))


def _read(path: Path) -> _Record:
    try:
        return msgspec.convert(read_json(path), _Record) if path.exists() else _Record([])
    except msgspec.ValidationError as error:
        raise UserError(f"{path} must look like {EXAMPLE}: {error}.") from error
