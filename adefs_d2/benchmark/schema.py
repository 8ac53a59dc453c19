"""`annotations.json`: COCO JSON with the benchmark's own fields added."""

from typing import Generic, Literal, TypeVar

from msgspec import Struct

from adefs_d2.sources.records import Box, Split

FORMAT_VERSION = 1
ANNOTATIONS_FILE = "annotations.json"


class Info(Struct):
    """How the benchmark was built."""

    format_version: int
    dataset: str
    split_rule: str
    seed: int
    regions: Literal["components", "instances", "images"]
    box_crop: bool = False
    skipped_images: list[str] = []
    rare_classes: dict[str, int] = {}  # those with too few regions, and how many they have


class Named(Struct):
    """A stuff class or a part."""

    id: int
    name: str


class Category(Struct, omit_defaults=True):
    """An object class, with its split and class-level labels."""

    id: int
    name: str
    split: Split
    wordnet: list[str] = []  # from the root down
    attributes: list[float] | None = None


class Mask(Struct):
    """COCO's compressed run lengths; `size` is (height, width)."""

    size: tuple[int, int]
    counts: str


class Stuff(Struct):
    """All the pixels of one stuff class in an image."""

    category_id: int
    segmentation: Mask


class Image(Struct, omit_defaults=True):
    """An upright image, with the labels that are not regions."""

    id: int
    file_name: str
    height: int
    width: int
    scene: str = ""
    stuff: list[Stuff] = []
    ignore: Mask | None = None  # crowds, and slivers too small to be regions
    attributes: list[float] | None = None


class Annotation(Struct, omit_defaults=True):
    """One region. Its boxes are x, y, width and height in pixels."""

    id: int
    image_id: int
    category_id: int
    bbox: Box
    crop_box: Box
    area: int
    iscrowd: int
    segmentation: Mask | tuple[()]  # empty where the source has boxes only
    subset: Literal["train", "val"] | None = None
    parts: list[int] = []


ImageT = TypeVar("ImageT")
AnnotationT = TypeVar("AnnotationT")


class Document(Struct, Generic[ImageT, AnnotationT]):
    """The whole file. Readers leave images and annotations undecoded until they need them."""

    info: Info
    categories: list[Category]
    stuff_categories: list[Named]
    part_categories: list[Named]
    attribute_names: list[str]
    images: list[ImageT]
    annotations: list[AnnotationT]
