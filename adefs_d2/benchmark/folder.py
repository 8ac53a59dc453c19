"""An opened benchmark folder.

Images and annotations stay packed in a few arrays rather than millions of Python objects, whose
reference counts would make every forked loader worker copy them.
"""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
import numpy as np

from adefs_d2.benchmark import schema
from adefs_d2.benchmark.image_roots import EXAMPLE, IMAGE_ROOT_FILE, read_image_roots
from adefs_d2.common.errors import UserError, check_format_version
from adefs_d2.common.files import sha256
from adefs_d2.common.seeds import derive_seed

SUBSETS = ("base_train", "base_val", "novel_val", "novel_test")
REGION_COLUMNS = np.dtype(
    [
        ("id", "i8"),
        ("image", "i4"),
        ("category", "i4"),
        ("subset", "i1"),
        ("has_mask", "?"),
        ("box", "4i4"),
    ]
)
T = TypeVar("T")


class PackedRecords(Generic[T]):
    """JSON records in one buffer, decoded when asked for."""

    def __init__(self, records: list[msgspec.Raw], kind: type[T]) -> None:
        self._kind = kind
        self._offsets = np.cumsum([0, *map(len, records)])
        self._buffer = b"".join(records)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> T:
        start, end = self._offsets[index : index + 2]
        return msgspec.json.decode(self._buffer[start:end], type=self._kind)

    def __iter__(self) -> Iterator[T]:
        return (self[index] for index in range(len(self)))


class _Version(msgspec.Struct):
    info: dict = {}


class Benchmark:
    """The folder that `adefs build` wrote. `image_root` names its images, if they have moved.

    `regions` has a row for each annotation; `image` and `category` there are positions. `content`
    stands in for the folder's annotations.json, for a dataset that is held in memory.
    """

    def __init__(
        self, folder: Path | str, image_root: Path | str | None = None, content: bytes = b""
    ) -> None:
        self.folder = Path(folder)
        self._given_image_root = Path(image_root) if image_root else None
        path = self.folder / schema.ANNOTATIONS_FILE
        if not (content or path.is_file()):
            raise UserError(
                f"{self.folder} is not a benchmark folder: it has no {path.name}. "
                "Make one with `adefs build`."
            )
        content = content or path.read_bytes()
        self.fingerprint = sha256(content)
        try:
            version = msgspec.json.decode(content, type=_Version).info.get("format_version")
            check_format_version(version, schema.FORMAT_VERSION, path)
            document = msgspec.json.decode(content, type=schema.Document[msgspec.Raw, msgspec.Raw])
            self.info, self.categories = document.info, document.categories
            self.stuff_categories = document.stuff_categories
            self.part_categories = document.part_categories
            self.attribute_names = document.attribute_names
            self.images = PackedRecords(document.images, schema.Image)
            self.annotations = PackedRecords(document.annotations, schema.Annotation)
            self._index(document)
        except (msgspec.MsgspecError, KeyError, UnicodeError) as error:
            raise UserError(f"{path} is damaged ({error!r}). Build it again.") from error

    def _index(self, document: schema.Document) -> None:
        image_positions, sizes, self.scene_names = {}, [], []
        self.has_image_attributes = False
        for position, image in enumerate(self.images):
            image_positions[image.id] = position
            sizes.append((image.height, image.width))
            self.scene_names.append(image.scene)
            self.has_image_attributes |= image.attributes is not None
        self.image_sizes = np.array(sizes).reshape(-1, 2)
        categories = {item.id: (index, item.split) for index, item in enumerate(self.categories)}
        subset_codes = {name: code for code, name in enumerate(SUBSETS)}
        # (category, part id), from base-train regions only
        self.training_parts: set[tuple[int, int]] = set()

        def row(item: schema.Annotation) -> tuple:
            category, split = categories[item.category_id]
            subset = f"base_{item.subset}" if split == "base" else split
            if item.parts and subset == "base_train":
                self.training_parts.update((category, part) for part in item.parts)
            image = image_positions[item.image_id]
            return (
                item.id,
                image,
                category,
                subset_codes[subset],
                bool(item.segmentation),
                item.bbox,
            )

        annotations = map(msgspec.json.Decoder(schema.Annotation).decode, document.annotations)
        self.regions = np.fromiter(map(row, annotations), REGION_COLUMNS, len(self.annotations))
        self._by_image = np.argsort(self.regions["image"], kind="stable")
        self._image_starts = np.searchsorted(
            self.regions["image"][self._by_image], np.arange(len(self.images) + 1)
        )

    def regions_in(self, subset: str) -> np.ndarray:
        """The positions of the regions in one of `SUBSETS`."""
        return np.flatnonzero(self.regions["subset"] == SUBSETS.index(subset))

    def regions_of_image(self, image: int) -> np.ndarray:
        return self._by_image[self._image_starts[image] : self._image_starts[image + 1]]

    @cached_property
    def region_keys(self) -> np.ndarray:
        """A hash of each region's file name, image size and box: the same in any build."""
        of_images = [
            derive_seed(image.file_name.rpartition("/")[2], image.height, image.width)
            for image in self.images
        ]
        keys = np.array(of_images, np.uint64)[self.regions["image"]]
        for column in self.regions["box"].T:
            keys = keys * np.uint64(1_000_003) + column.astype(np.uint64)
        return keys

    @cached_property
    def image_root(self) -> Path:
        """The given folder, else the first recorded place that has the images."""
        if self._given_image_root:
            roots = [self._given_image_root]
        else:
            roots = read_image_roots(self.folder, self.fingerprint)
        step = len(self.images) // 10 + 1
        names = [self.images[index].file_name for index in range(0, len(self.images), step)]
        for root in roots:
            if any((root / name).is_file() for name in names):
                return root
        raise UserError(
            f"The images of {self.folder} were not found (looked for {names[0]} in "
            f"{' and '.join(map(str, dict.fromkeys(roots))) or 'no folder'}). Give their folder "
            f"as DATASETS.IMAGE_ROOT (--images for browse and report), or write {EXAMPLE} in "
            f"{self.folder / IMAGE_ROOT_FILE}."
        )

    def image_path(self, image: schema.Image) -> Path:
        return self.image_root / image.file_name
