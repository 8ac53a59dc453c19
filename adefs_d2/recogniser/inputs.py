"""What users give: images, folders and COCO files, listed and then checked together."""

import logging
import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image, ImageOps

from adefs_d2.common.errors import UserError, some_of
from adefs_d2.common.files import is_clutter, sha256, walk_files
from adefs_d2.common.images import (
    IMAGE_SUFFIXES,
    MAX_PIXELS,
    read_image,
    to_rgb,
    verified_size,
)
from adefs_d2.recogniser.coco_inputs import (
    CocoAnnotation,
    CocoImage,
    find_image_folder,
    read_coco_file,
)
from adefs_d2.sources.records import Box

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
ImageLike = PathLike | Image.Image | np.ndarray
Images = ImageLike | Iterable[ImageLike]
Boxes = Iterable[Sequence[float]] | np.ndarray
Examples = PathLike | Mapping[str, Images]

DECODERS = min(8, os.cpu_count() or 1)
# Listed with the images, so that they are reported rather than passed over.
UNREADABLE_SUFFIXES = frozenset({".heic", ".heif", ".avif"})


@dataclass
class Photo:
    """One image with its boxes. `size` and `boxes` are known once it has been checked."""

    source: Path | Image.Image
    name: str
    annotations: Sequence[CocoAnnotation] | None = None  # None for the whole image
    labels: Sequence[str] = ()
    coco: CocoImage | None = None
    size: tuple[int, int] = (0, 0)  # upright height and width
    boxes: list[Box] = field(default_factory=list)

    def read(self, scale: float = 1.0) -> Image.Image:
        return read_image(self.source, scale)[0] if isinstance(self.source, Path) else self.source

    def checksum(self) -> str:
        source = self.source
        return sha256(source.read_bytes() if isinstance(source, Path) else source.tobytes())

    def places(self) -> list[tuple[str, Box | None, int | None]]:
        """For each box, how a prediction names it: image, box and COCO annotation."""
        if self.annotations is None:
            return [(self.name, None, None)]
        pairs = zip(self.boxes, self.annotations, strict=True)
        return [(self.name, box, item.id if self.coco else None) for box, item in pairs]

    def check(self) -> None:
        source, path = self.source, Path(self.name)
        self.size = verified_size(source) if isinstance(source, Path) else source.size[::-1]
        if self.coco:
            self.coco.check_size(self.size, path)
        if self.annotations is None:
            self.boxes = [(0, 0, self.size[1], self.size[0])]
        else:
            self.boxes = [item.pixel_box(self.size, path) for item in self.annotations]


def check_photos(photos: Sequence[Photo], skip_damaged: bool) -> list[Photo]:
    """Find every fault before the slow work starts."""

    def fault(photo: Photo) -> str:
        try:
            photo.check()
        except UserError as error:
            return str(error)
        return ""

    with ThreadPoolExecutor(DECODERS) as pool:
        outcomes = list(pool.map(fault, photos))
    if faults := list(filter(None, outcomes)):
        listing = some_of(faults, 50, "\n  ")
        report = f"{len(faults)} of {len(photos)} images cannot be used:\n  {listing}\n"
        if len(faults) == len(photos):
            raise UserError(faults[0] if len(faults) == 1 else report.rstrip())
        if not skip_damaged:
            raise UserError(f"{report}Repair them, or leave them out with --skip-damaged.")
        logger.warning("%sThey are left out.", report)
    return [photo for photo, outcome in zip(photos, outcomes, strict=True) if not outcome]


def list_examples(examples: Examples, image_folder: PathLike | None = None) -> list[Photo]:
    """From a folder of class folders, a COCO file, or a mapping of labels to images."""
    if isinstance(examples, Mapping):
        classes = [(label, _list_images(images)) for label, images in examples.items()]
    elif _is_coco_file(examples):
        return _list_coco(Path(examples), image_folder, labelled=True)
    else:
        classes = _list_class_folders(Path(examples))
    for label, photos in classes:
        if not photos:
            raise UserError(f"The class {label!r} has no images.")
        for photo in photos:
            photo.labels = [_label(label)]
    return [photo for _, photos in classes for photo in photos]


def list_queries(
    images: Images, boxes: Boxes | None = None, image_folder: PathLike | None = None
) -> list[Photo]:
    """From images, folders and COCO files. `boxes` apply to each image."""
    photos = _list_images(images, image_folder, with_coco=True)
    if boxes is None:
        return photos
    if any(photo.coco for photo in photos):
        raise UserError("A COCO file has its own boxes. Give either it or boxes, not both.")
    try:
        rows = [[float(number) for number in box] for box in boxes]
    except (TypeError, ValueError):
        raise UserError("Give boxes as a list of [x, y, width, height].") from None
    for photo in photos:
        photo.annotations = [CocoAnnotation(0, id=n, bbox=row) for n, row in enumerate(rows, 1)]
    return photos if rows else []


def _is_coco_file(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".json" and not Path(path).is_dir()


def _label(text: str) -> str:
    """macOS stores accents apart from their letters, which would make two classes of one."""
    label = unicodedata.normalize("NFC", str(text).strip())
    if not label or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in label):
        raise UserError(f"{text!r} cannot name a class. Use printable text in UTF-8.")
    return label


def _photo_of_file(path: Path) -> Photo:
    return Photo(path, os.fsencode(path).decode(errors="backslashreplace"))


def _images_below(folder: Path) -> list[Path]:
    suffixes = IMAGE_SUFFIXES | UNREADABLE_SUFFIXES
    return [path for path in walk_files(folder) if path.suffix.lower() in suffixes]


def _list_class_folders(folder: Path) -> list[tuple[str, list[Photo]]]:
    layout = "Give a folder with one subfolder of images for each class, or a COCO JSON file."
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. {layout}")
    classes: dict[str, list[Photo]] = {}
    paths = _images_below(folder)
    if loose := [path.name for path in paths if path.parent == folder]:
        raise UserError(f"{folder} has images outside any class: {some_of(loose, 3)}. {layout}")
    for path in paths:
        classes.setdefault(path.relative_to(folder).parts[0], []).append(_photo_of_file(path))
    if not classes:
        raise UserError(f"{folder} has no images. {layout}")
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not is_clutter(path.name) and path.name not in classes:
            logger.warning("%s has no images, so it does not become a class.", path)
    return list(classes.items())


def _list_images(
    images: Images, image_folder: PathLike | None = None, with_coco: bool = False
) -> list[Photo]:
    single = isinstance(images, str | os.PathLike | Image.Image | np.ndarray)
    photos = []
    for number, image in enumerate(cast(Iterable[ImageLike], [images] if single else images)):
        if not isinstance(image, str | os.PathLike):
            photos.append(Photo(_in_memory(image), f"image {number}"))
        elif with_coco and _is_coco_file(image):
            photos += _list_coco(Path(image), image_folder, labelled=False)
        else:
            paths = _images_below(Path(image)) if Path(image).is_dir() else [Path(image)]
            if not paths:
                raise UserError(f"{image} has no images ({' '.join(sorted(IMAGE_SUFFIXES))}).")
            photos += map(_photo_of_file, paths)
    return photos


def _holds_pixels(array: np.ndarray) -> bool:
    return array.dtype == np.uint8 and array.ndim > 1 and array.shape[2:] in ((), (3,), (4,))


def _in_memory(image: object) -> Image.Image:
    if isinstance(image, np.ndarray) and _holds_pixels(image):
        image = Image.fromarray(image)
    if not isinstance(image, Image.Image):
        raise UserError(
            "An image must be a path, a Pillow image, or a uint8 RGB array of (height, width, 3)."
        )
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise UserError(f"An image must have from 1 to {MAX_PIXELS:,} pixels, not {image.size}.")
    return to_rgb(ImageOps.exif_transpose(image))


def _list_coco(path: Path, image_folder: PathLike | None, labelled: bool) -> list[Photo]:
    content = read_coco_file(path, labelled=labelled)
    folder = find_image_folder(path, content, Path(image_folder) if image_folder else None)
    names: dict[int | None, str] = {item.id: item.name for item in content.categories}
    annotations, photos = content.annotations_by_image(), []
    for image in content.images:
        if objects := [item for item in annotations[image.id] if not item.iscrowd]:
            labels = [_label(names[item.category_id]) for item in objects if labelled]
            file = folder / image.path
            photos.append(Photo(file, str(file), objects, labels, image))
    if not photos:
        raise UserError(f"{path} has no boxes, other than crowds.")
    return photos
