"""Images that come without a label file: files, folders and pixels in memory."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import printable, walk_files
from adefs_d2.common.images import IMAGE_SUFFIXES, is_image_name, upright_rgb, verified_size
from adefs_d2.sources.base import Source, SourceOptions, Task
from adefs_d2.sources.records import LabelledImage


def images_below(folder: Path, options: SourceOptions) -> Iterator[Path]:
    """The image files in the folder and its subfolders, less our own outputs."""
    return filter(is_image_name, _files_below(folder, options))


def _files_below(folder: Path, options: SourceOptions) -> Iterator[Path]:
    real = folder.resolve()
    for path in walk_files(folder):
        if not (options.exclude and options.excludes(real / path.relative_to(folder))):
            yield path


class PlainImages(Source):
    """An image file, or all that are below a folder. The list is never held in memory."""

    dataset = "images"

    def __init__(self, root: Path, given: Path, options: SourceOptions) -> None:
        super().__init__(root, given, options)
        self.image_root, self._count = root.parent, 1
        if root.is_dir():
            self.image_root, self._count = root, 0
            for path in _files_below(root, options):
                if is_image_name(path):
                    self._count += 1
                else:
                    self.left_out.add("files that are not images")
        if not self._count:
            raise UserError(f"{root} has no images ({' '.join(sorted(IMAGE_SUFFIXES))}).")

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return True

    def tasks(self) -> tuple[Iterator[Task], int]:
        if not self.root.is_dir():
            return iter([Task(self.root.name, (self.root,))]), 1
        paths = images_below(self.root, self.options)
        return (Task(p.relative_to(self.root).as_posix(), (p,)) for p in paths), self._count

    def read(self, task: Task) -> LabelledImage:
        size = verified_size(task.files[0], printable(task.files[0]))
        return LabelledImage(task.name, *size, is_whole=True)


class ImageInMemory(Source):
    """A Pillow image, or an array of bytes."""

    dataset = "images"

    def __init__(self, image: object, name: str, options: SourceOptions) -> None:
        super().__init__(Path(), Path(), options)
        if isinstance(image, np.ndarray) and _holds_pixels(image):
            image = Image.fromarray(image)
        if not isinstance(image, Image.Image):
            raise UserError(
                "An image must be a path, a Pillow image, or a uint8 RGB array of "
                "(height, width, 3)."
            )
        self._image, self._name = upright_rgb(image, name), name

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return False

    def tasks(self) -> tuple[list[Task], int]:
        return [Task(self._name, (), self._image)], 1

    def read(self, task: Task) -> LabelledImage:
        width, height = self._image.size
        return LabelledImage(
            task.name, height, width, is_whole=True, source=self._image, name=task.name
        )


def _holds_pixels(array: np.ndarray) -> bool:
    return array.dtype == np.uint8 and array.ndim > 1 and array.shape[2:] in ((), (3,), (4,))
