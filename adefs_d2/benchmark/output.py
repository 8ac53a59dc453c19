"""Puts a benchmark on disk so that no fault damages an old one or leaves half of a new one.

A new folder is made under a hidden name and renamed. One that exists, which may be a mount
point, is written in place, and changes at the moment that its annotations are replaced.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from adefs_d2.benchmark.image_roots import IMAGE_ROOT_FILE, announce_image_roots, write_image_roots
from adefs_d2.benchmark.schema import ANNOTATIONS_FILE, Document
from adefs_d2.common.errors import UserError
from adefs_d2.common.files import atomic_write, exclusive, is_clutter, remove_partial_writes, sha256

SCRATCH = ".building"


@dataclass(frozen=True)
class Workspace:
    """Where a build writes until its benchmark is whole."""

    output: Path
    folder: Path  # the output itself, or what will be renamed to it

    @property
    def journal(self) -> Path:
        return self.folder / SCRATCH / "journal.sqlite"

    @property
    def embedded_images(self) -> Path:
        return self.folder / "images"

    def publish(self, document: Document, image_root: Path | None) -> None:
        """`image_root` is None if the images were unpacked into the folder."""
        roots = [self.embedded_images.name]
        if image_root:
            roots = [os.path.relpath(image_root, self.output), str(image_root)]
        content = msgspec.json.encode(document)
        with atomic_write(self.folder / ANNOTATIONS_FILE) as stream:
            stream.write(content)
            announce_image_roots(self.folder, sha256(content), roots)
        write_image_roots(self.folder, roots)
        if self.folder != self.output:
            used = {image.file_name for image in document.images}
            for path in self.embedded_images.glob("*"):
                if path.name not in used:  # left by a build of another source
                    path.unlink()
            self.folder.rename(self.output)
        shutil.rmtree(self.output / SCRATCH)


def check_output(output: Path, *, overwrite: bool) -> None:
    """Refuse a folder that holds anything but a benchmark that may be replaced."""
    if (output / ANNOTATIONS_FILE).exists() and (output / IMAGE_ROOT_FILE).exists():
        if not overwrite:
            raise UserError(f"{output} already holds a benchmark. Add --overwrite to replace it.")
    elif output.exists() and not _is_vacant(output):
        raise UserError(f"{output} exists and is not a benchmark. Choose another --output.")


def _is_vacant(output: Path) -> bool:
    """Empty but for clutter, or for what an unfinished build left."""
    if not output.is_dir() or (output / ANNOTATIONS_FILE).exists():
        return False
    return (output / SCRATCH).is_dir() or all(is_clutter(path.name) for path in output.iterdir())


@contextmanager
def open_workspace(output: Path, *, overwrite: bool) -> Iterator[Workspace]:
    """After a failure its contents stay, for the next run to resume."""
    check_output(output, overwrite=overwrite)
    folder = output if output.exists() else output.with_name(f".{output.name}{SCRATCH}")
    workspace = Workspace(output, folder)
    with exclusive(folder / SCRATCH):
        remove_partial_writes(folder)
        remove_partial_writes(workspace.embedded_images)
        try:
            yield workspace
        except UserError as error:
            kept = folder / SCRATCH if folder == output else folder
            raise UserError(
                f"{error}\nThe next run resumes from {kept}; delete that folder to start afresh."
            ) from error
