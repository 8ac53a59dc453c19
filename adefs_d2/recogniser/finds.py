"""The objects found in a photo, and those as text, records and a picture."""

import json
import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import atomic_write
from adefs_d2.common.masks import decode_edges, sample_mask
from adefs_d2.common.tables import write_table
from adefs_d2.modeling import RegionClassifier
from adefs_d2.modeling.finding.guided import MIN_SCORE
from adefs_d2.modeling.finding.proposals import SegmentProposals
from adefs_d2.modeling.postprocessing import as_segments
from adefs_d2.recogniser.details import region_details
from adefs_d2.recogniser.predictions import detail_lines
from adefs_d2.sources import LabelledImage, Segment, detection
from adefs_d2.visualize.drawing import DrawnObject, decoding_scale, draw_objects

logger = logging.getLogger(__name__)
DRAWN_MASK_PIXELS = 200e6  # of all of a picture's masks together


@dataclass(frozen=True)
class Find:
    """One object."""

    label: str
    score: float  # roughly the chance that it is one of that class, and well boxed
    box: tuple[float, ...]  # x, y, width, height in the upright photo
    mask: dict[str, Any] | None  # COCO's run lengths: `pycocotools.mask.decode` gives the pixels
    details: dict[str, Any] = field(default_factory=dict)  # a checkpoint's other heads

    def __str__(self) -> str:
        line = f"{self.label} {self.score:.2f} {[round(value) for value in self.box]}"
        return "\n  ".join([line, *detail_lines(self.details)])


@dataclass(frozen=True)
class PhotoFinds:
    """The objects of one photo, surest first."""

    image: str  # its path, or "image N" for one in memory
    objects: list[Find]
    reached_limit: bool = False  # if so, the photo may hold more

    @property
    def counts(self) -> dict[str, int]:
        """By class, commonest first. A class with no find is left out."""
        return dict(Counter(item.label for item in self.objects).most_common())

    @property
    def segments(self) -> list[Segment]:
        """As the label writers take them."""
        return [
            detection(item.label, item.box, item.score, (item.mask or {}).get("counts"))
            for item in self.objects
        ]

    def records(self) -> list[dict[str, Any]]:
        """Plain values for each object."""
        return [{"image": self.image, **asdict(item)} for item in self.objects]

    def summary(self) -> str:
        return f"{self.image}: {counts_in_words(self.counts)}"

    def __str__(self) -> str:
        return "\n  ".join([self.summary(), *map(str, self.objects)])


def threshold_of(min_score: float | None) -> float:
    """The user's threshold, or else the default."""
    if min_score is not None and not 0 <= min_score <= 1:
        raise UserError("min_score must be from 0 to 1.")
    return MIN_SCORE if min_score is None else min_score


def find_in_photo(
    model: RegionClassifier, generator: SegmentProposals, image: LabelledImage, threshold: float
) -> PhotoFinds:
    """Raises `UserError` if the photo cannot be decoded."""
    output = model.find(
        {"read": image.read, "height": image.height, "width": image.width}, generator
    )
    instances = output["instances"][output["instances"].scores >= threshold]
    described = output | {"instances": instances[:]}
    described["instances"].remove("pred_masks")  # they would be pasted at full size
    objects = []
    for row, segment in enumerate(as_segments(instances, output["names"]["pred_classes"])):
        mask = {"size": [image.height, image.width], "counts": segment.mask}
        details = region_details(described, row, refines_boxes=False) if model.all_sources else {}
        score, box = segment.score or 0.0, segment.exact_box or segment.box
        objects.append(Find(segment.name, score, box, mask if segment.mask else None, details))
    if generator.cut_short:
        logger.warning("%s reached a limit of the search, and may hold more objects.", image.name)
    return PhotoFinds(image.name, objects, generator.cut_short)


def counts_in_words(counts: Mapping[str, int]) -> str:
    """Commonest first, and equal counts by name."""
    ranked = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
    return ", ".join(f"{count:,} {label}" for label, count in ranked) or "nothing found"


def draw_finds(photo: LabelledImage, finds: PhotoFinds, labels: Sequence[str]) -> Image.Image:
    """The photo with each object's mask, box, class and score."""
    size = photo.height, photo.width
    scale = decoding_scale(size)
    step = max(1 / scale, (len(finds.objects) * size[0] * size[1] / DRAWN_MASK_PIXELS) ** 0.5)
    rows, columns = (np.arange(min(step, n) / 2, n, step).astype(int) for n in size)
    objects = []
    for item in finds.objects:
        x, y, width, height = item.box
        edges = decode_edges(item.mask["counts"]) if item.mask else np.zeros(0, int)
        mask = sample_mask(edges, photo.height, rows, columns)
        box = x, y, x + width, y + height
        objects.append(DrawnObject(item.label, labels.index(item.label), item.score, box, mask))
    return draw_objects(photo.read(scale), objects, size=size)


def write_as_csv(path: Path, records: Iterable[dict[str, Any]]) -> None:
    rows = ([item["image"], item["label"], item["score"], *item["box"]] for item in records)
    write_table(path, ["image", "label", "score", "x", "y", "width", "height"], rows)


def write_as_lines(path: Path, records: Iterable[dict[str, Any]]) -> None:
    with atomic_write(path) as stream:
        stream.writelines(f"{json.dumps(record)}\n".encode() for record in records)


WRITERS = {"csv": write_as_csv, "jsonl": write_as_lines}
