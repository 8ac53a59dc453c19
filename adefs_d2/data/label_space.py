"""What base training may know: its regions, and the vocabularies drawn from them alone."""

from collections import Counter, defaultdict

import numpy as np
from detectron2.config import CfgNode
from msgspec import Struct

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.benchmark.hierarchy import cut_levels
from adefs_d2.common.errors import UserError
from adefs_d2.common.seeds import generator, seeded_share
from adefs_d2.data.registered import REGISTERED


class LabelSpace(Struct):
    """Sizes every head. It is stored in checkpoints, so that they open without the benchmark.

    The lists that describe classes follow the order of `class_ids`, and are empty for a class
    that lacks such labels.
    """

    dataset: str = ""
    class_ids: list[int] = []
    class_names: list[str] = []
    attribute_names: list[str] = []
    class_attributes: list[list[float]] = []
    class_concepts: list[list[str]] = []
    class_parts: list[list[int]] = []
    scenes: list[str] = []
    stuff_ids: list[int] = []  # commonest first
    has_masks: bool = False
    has_image_attributes: bool = False
    part_names: dict[int, str] = {}  # by id; checkpoints of release 0.1.0 have none
    stuff_names: dict[int, str] = {}


def limit_per_class(benchmark: Benchmark, regions: np.ndarray, limit: int, seed: int) -> np.ndarray:
    """A seeded choice of at most `limit` regions of each class; all of them if `limit` is 0."""
    if not limit:
        return regions
    shuffled = generator(seed, "per class").permutation(regions)
    shuffled = shuffled[np.argsort(benchmark.regions["category"][shuffled], kind="stable")]
    categories = benchmark.regions["category"][shuffled]
    place = np.arange(len(shuffled)) - np.searchsorted(categories, categories)
    return np.sort(shuffled[place < limit])


def training_regions(benchmark: Benchmark, cfg: CfgNode) -> np.ndarray:
    """Base-train regions, less those that the shares of classes and images leave out."""
    settings, regions = cfg.DATASETS, benchmark.regions_in("base_train")
    for column, share in (("category", settings.CLASS_SHARE), ("image", settings.IMAGE_SHARE)):
        values, positions = np.unique(benchmark.regions[column][regions], return_inverse=True)
        regions = regions[seeded_share(len(values), share, settings.SHARE_SEED, column)[positions]]
    if not len(regions):
        raise UserError(f"{benchmark.folder} has no base-train regions for these settings.")
    return limit_per_class(benchmark, regions, settings.MAX_PER_CLASS, settings.SHARE_SEED)


def make_label_space(benchmark: Benchmark, regions: np.ndarray) -> LabelSpace:
    """The vocabularies of these training regions."""
    rows = benchmark.regions[regions]
    positions = np.unique(rows["category"]).tolist()
    if benchmark.info.dataset == REGISTERED:  # its classes keep their numbers, used or not
        positions = list(range(len(benchmark.categories)))
    classes = [benchmark.categories[position] for position in positions]
    images = np.unique(rows["image"]).tolist()
    parts = defaultdict(list)
    for position, part in sorted(benchmark.training_parts):
        parts[position].append(part)
    part_ids = {part for position in positions for part in parts[position]}
    stuff = Counter(item.category_id for image in images for item in benchmark.images[image].stuff)
    return LabelSpace(
        dataset=benchmark.info.dataset,
        class_ids=[item.id for item in classes],
        class_names=[item.name for item in classes],
        attribute_names=benchmark.attribute_names,
        class_attributes=[item.attributes or [] for item in classes],
        class_concepts=[cut_levels(item.wordnet) for item in classes],
        class_parts=[parts[position] for position in positions],
        scenes=sorted({benchmark.scene_names[image] for image in images} - {""}),
        stuff_ids=sorted(stuff, key=lambda class_id: (-stuff[class_id], class_id)),
        has_masks=bool(rows["has_mask"].any()),
        has_image_attributes=benchmark.has_image_attributes,
        part_names={p.id: p.name for p in benchmark.part_categories if p.id in part_ids},
        stuff_names={s.id: s.name for s in benchmark.stuff_categories if s.id in stuff},
    )
