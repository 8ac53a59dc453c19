"""The contents of a COCO or LVIS JSON file, checked."""

import math
from collections import Counter, defaultdict
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Struct

from adefs_d2.common.errors import UserError, some_of
from adefs_d2.common.files import read_json
from adefs_d2.sources.records import Box

Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class CocoImage(Struct):
    id: int
    file_name: str | None = None
    coco_url: str | None = None
    height: int | None = None
    width: int | None = None

    @property
    def path(self) -> str:
        """LVIS has no file names: its path is the end of the URL."""
        name = self.file_name or "/".join((self.coco_url or "").split("/")[-2:])
        return name.replace("\\", "/")

    def check_size(self, size: tuple[int, int], path: Path) -> None:
        if self.height and self.width and (self.height, self.width) != size:
            raise UserError(
                f"{path}, turned upright by any EXIF tag, is {size[1]}x{size[0]}, but its "
                f"annotations are for {self.width}x{self.height}. If they were drawn on the "
                "unturned pixels, remove the tag from the image."
            )


class CocoRle(Struct):
    size: tuple[int, int] = (0, 0)  # some tools write {} for no mask
    counts: str | list[Int64] = ""


class CocoAnnotation(Struct):
    image_id: int
    category_id: int | None = None
    id: int | None = None
    bbox: list[float] | None = None
    segmentation: list[list[float] | float] | CocoRle | None = None
    iscrowd: bool | int | None = None

    def pixel_box(self, size: tuple[int, int], path: Path) -> Box:
        """The pixels of the image that `bbox` touches."""
        if not self.bbox or len(self.bbox) != 4 or not all(map(math.isfinite, self.bbox)):
            raise UserError(f"Annotation {self.id} of {path} needs a bbox: [x, y, width, height].")
        x, y, width, height = self.bbox
        if size[0] > 2 and max(x + width, y + height) <= 1 and min(width, height) > 0:
            raise UserError(
                f"Annotation {self.id} of {path} has the bbox {self.bbox}, which looks like "
                "fractions of the image. COCO boxes are in pixels."
            )
        right, bottom = min(size[1], x + width), min(size[0], y + height)
        if min(width, height) < 0 or x >= size[1] or y >= size[0] or min(right, bottom) <= 0:
            raise UserError(
                f"Annotation {self.id} of {path} has the bbox {self.bbox}, which is inverted or "
                f"outside the {size[1]}x{size[0]} image."
            )
        left, top = max(0, math.floor(x)), max(0, math.floor(y))
        return left, top, max(1, math.ceil(right) - left), max(1, math.ceil(bottom) - top)


class CocoCategory(Struct):
    id: Int64
    name: str
    synset: str | None = None


class CocoFile(Struct):
    images: list[CocoImage]
    annotations: list[CocoAnnotation]
    categories: list[CocoCategory] = []

    def annotations_by_image(self) -> dict[int, list[CocoAnnotation]]:
        grouped = defaultdict(list)
        for annotation in sorted(self.annotations, key=lambda annotation: annotation.id or 0):
            grouped[annotation.image_id].append(annotation)
        return grouped


def read_coco_file(path: Path, *, labelled: bool = True) -> CocoFile:
    """With `labelled` off, annotations are only boxes and need no category."""
    try:
        content = msgspec.convert(read_json(path), CocoFile, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"{path} is not in COCO's format: {error}.") from error
    identifiers: dict[str, list] = {
        "image ids": [image.id for image in content.images],
        "image files": [image.path for image in content.images],
        "category ids": [category.id for category in content.categories],
        "annotation ids": [item.id for item in content.annotations if item.id is not None],
    }
    for kind, keys in identifiers.items():
        if repeated := [key for key, count in Counter(keys).items() if count > 1]:
            raise UserError(f"{path} has duplicate {kind}: {some_of(map(repr, repeated))}.")
    references: dict[str, set] = {
        "image": {item.image_id for item in content.annotations}
        - {image.id for image in content.images},
        "category": {item.category_id for item in content.annotations if labelled}
        - {category.id for category in content.categories},
    }
    for kind, unknown in references.items():
        if unknown:
            raise UserError(
                f"{path} has annotations whose {kind}_id it does not list: {some_of(unknown)}."
            )
    return content


def find_image_folder(path: Path, content: CocoFile, given: Path | None) -> Path:
    """The folder that the file names start from: `given`, or the usual places near the file."""
    near = [path.parent, path.parent.parent]
    subfolders = ["", "images", "coco", path.stem.split("_")[-1]]
    folders = [given] if given else [folder / name for folder in near for name in subfolders]
    names = [image.path for image in content.images[:: len(content.images) // 50 + 1]]
    hits = {folder: sum((folder / name).is_file() for name in names) for folder in folders}
    best = max(hits, key=lambda folder: hits[folder])
    if not hits[best]:
        where = f"in {given}" if given else "near it"
        raise UserError(
            f"The images of {path} ({some_of(names, 2) or 'it lists none'}) are not {where}. "
            "Give their folder with --images."
        )
    return best.resolve()
