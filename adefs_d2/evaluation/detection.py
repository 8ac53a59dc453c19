"""Scores finds against fully labelled photos, with pycocotools."""

import contextlib
import io
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from adefs_d2.common.masks import box_mask
from adefs_d2.evaluation.results_text import aligned
from adefs_d2.sources import LabelledImage, Segment, class_key
from adefs_d2.sources.records import Box

COCO_DETECTIONS = 100  # of a class in a photo; more count only where photos hold more objects


@dataclass(frozen=True)
class Unmatched:
    """A missed object, or a false find."""

    image: LabelledImage
    box: Box
    label: str
    score: float | None


@dataclass
class ClassFinds:
    """One class over all photos. `found` and `right` count the finds above the threshold."""

    objects: int = 0
    found: int = 0
    right: int = 0  # by a box IoU of 0.5
    box_ap: float | None = None
    counting_error: float = 0.0  # the mean over photos of the absolute difference


@dataclass
class FindingScores:
    """It prints as a table. AP is COCO's, from 0 to 100; a figure with no basis is None."""

    photos: int
    min_score: float
    classes: dict[str, ClassFinds]
    box_ap: float | None
    box_ap50: float | None
    mask_ap: float | None  # only if every labelled object has a mask
    best_f1: float
    best_min_score: float | None  # the threshold that gives it
    empty_photos: int  # that hold none of the classes
    empty_photos_with_finds: int
    misses: list[Unmatched] = field(repr=False)  # largest first
    false_finds: list[Unmatched] = field(repr=False)  # surest first

    @property
    def precision(self) -> float | None:
        return self._total("right") / self._total("found") if self._total("found") else None

    @property
    def recall(self) -> float | None:
        return self._total("right") / self._total("objects") if self._total("objects") else None

    @property
    def f1(self) -> float:
        return 2 * self._total("right") / max(self._total("found") + self._total("objects"), 1)

    @property
    def counting_error(self) -> float:
        """Objects a photo: each class's count is compared, and the differences are added."""
        return self._total("counting_error")

    def as_dict(self) -> dict[str, Any]:
        derived = {n: getattr(self, n) for n in ("precision", "recall", "f1", "counting_error")}
        listed = {
            name: [vars(item) | {"image": item.image.name} for item in getattr(self, name)]
            for name in ("misses", "false_finds")
        }
        classes = {label: asdict(finds) for label, finds in self.classes.items()}
        return vars(self) | derived | {"classes": classes} | listed

    def table(self) -> list[list[str]]:
        """A heading, and a row for each class."""
        rows = [["class", "objects", "found", "right", "box AP", "counting error"]]
        for label, own in self.classes.items():
            counts = map(str, (own.objects, own.found, own.right))
            rows.append([label, *counts, _text(own.box_ap, ".1f"), f"{own.counting_error:.2f}"])
        return rows

    def figures(self) -> dict[str, str]:
        """The headline figures in words, by title."""
        at, objects = f"at a score of {self.min_score:g}", self._total("objects") / self.photos
        figures = {
            "Box AP": f"{_text(self.box_ap, '.1f')} ({_text(self.box_ap50, '.1f')} at IoU 0.5)",
            "Mask AP": _text(self.mask_ap, ".1f", "needs labels with masks"),
            f"Precision {at}": _text(self.precision, ".1%"),
            f"Recall {at}": _text(self.recall, ".1%"),
            "F1": f"{self.f1:.1%} (at best {self.best_f1:.1%}, with --min-score "
            f"{_text(self.best_min_score, '.2f')})",
            "Counting error": f"{self.counting_error:.2f} of {objects:.2f} objects a photo",
        }
        if self.empty_photos:
            wrong = f"{self.empty_photos_with_finds} of {self.empty_photos}"
            figures["Photos without the classes that got a find"] = wrong
        return figures

    def __str__(self) -> str:
        lines = [f"{title}: {text}" for title, text in self.figures().items()]
        return "\n".join(aligned(self.table()) + lines)

    def _total(self, name: str) -> Any:
        return sum(getattr(finds, name) for finds in self.classes.values())


def score_finds(
    results: Iterable[tuple[LabelledImage, Sequence[Segment]]],
    labels: Sequence[str],
    min_score: float,
) -> FindingScores:
    """Each labelled photo comes with all its finds, however low their scores, since AP needs them.

    Labelled objects of other classes than `labels` are background.
    """
    numbers = {class_key(label): number for number, label in enumerate(labels)}
    images: list[LabelledImage] = []
    truths: list[dict[str, Any]] = []
    finds: list[dict[str, Any]] = []
    for place, (image, found) in enumerate(results):
        images.append(image.with_segments([]))
        for rows, segments in ((truths, image.segments + image.crowds), (finds, found)):
            for segment in segments:
                if (number := numbers.get(class_key(segment.name))) is not None:
                    rows.append(_annotation(segment, image, len(rows) + 1, place, number))

    boxes = _evaluate(images, truths, finds, len(labels), "bbox")
    has_masks = all(row["segment"].mask for row in truths if not row["iscrowd"])
    masks = _evaluate(images, truths, finds, len(labels), "segm") if has_masks else None
    is_right, matched = {}, set()  # finds inside a labelled crowd are neither right nor wrong
    for entry in filter(None, boxes.evalImgs):
        columns = entry["dtIds"], entry["dtScores"], entry["dtMatches"][0], entry["dtIgnore"][0]
        for find, score, truth, ignored in zip(*columns, strict=True):
            if not ignored:
                is_right[find] = truth > 0
                matched |= {int(truth)} if score >= min_score else set()

    objects = [row for row in truths if not row["iscrowd"]]
    ranked = sorted((row for row in finds if row["id"] in is_right), key=lambda row: -row["score"])
    kept = [row for row in ranked if row["score"] >= min_score]
    hits = np.cumsum([is_right[row["id"]] for row in ranked])
    f1_scores = 2 * hits / (np.arange(1, len(ranked) + 1) + len(objects))
    empty = set(range(len(images))) - {row["image_id"] for row in truths}

    classes = [ClassFinds(box_ap=_mean_precision(boxes, own=n)) for n in range(len(labels))]
    excess = Counter[tuple[int, int]]()
    for row in objects:
        classes[row["category_id"]].objects += 1
        excess[row["image_id"], row["category_id"]] -= 1
    for row in kept:
        classes[row["category_id"]].found += 1
        classes[row["category_id"]].right += int(is_right[row["id"]])
        excess[row["image_id"], row["category_id"]] += 1
    for (_, number), difference in excess.items():
        classes[number].counting_error += abs(difference) / len(images)

    def unmatched(row: dict[str, Any]) -> Unmatched:
        segment, label = row["segment"], labels[row["category_id"]]
        return Unmatched(images[row["image_id"]], segment.box, label, segment.score)

    missed = sorted((row for row in objects if row["id"] not in matched), key=lambda r: -r["area"])
    return FindingScores(
        photos=len(images),
        min_score=min_score,
        classes=dict(zip(labels, classes, strict=True)),
        box_ap=_mean_precision(boxes),
        box_ap50=_mean_precision(boxes, overlaps=slice(1)),
        mask_ap=_mean_precision(masks) if masks else None,
        best_f1=float(f1_scores.max(initial=0)),
        best_min_score=ranked[f1_scores.argmax()]["score"] if ranked else None,
        empty_photos=len(empty),
        empty_photos_with_finds=len(empty & {row["image_id"] for row in kept}),
        misses=[unmatched(row) for row in missed],
        false_finds=[unmatched(row) for row in kept if not is_right[row["id"]]],
    )


def _annotation(
    segment: Segment, image: LabelledImage, number: int, place: int, category: int
) -> dict[str, Any]:
    size = image.height, image.width
    return {
        "id": number,
        "image_id": place,
        "category_id": category,
        "bbox": list(segment.exact_box or segment.box),
        "area": segment.box[2] * segment.box[3],
        "iscrowd": int(not segment.is_region),
        "segmentation": {"size": size, "counts": segment.mask or box_mask(segment.box, *size)},
        "score": segment.score,
        "segment": segment,
    }


def _evaluate(
    images: list[LabelledImage], truths: list[dict], finds: list[dict], classes: int, kind: str
) -> COCOeval:
    def dataset(annotations: list[dict]) -> COCO:
        coco = COCO()
        coco.dataset = {
            "images": [
                {"id": n, "height": i.height, "width": i.width} for n, i in enumerate(images)
            ],
            "categories": [{"id": number} for number in range(classes)],
            "annotations": annotations,
        }
        coco.createIndex()
        return coco

    crowded = max(Counter((r["image_id"], r["category_id"]) for r in truths).values(), default=0)
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools narrates its steps
        evaluation = COCOeval(dataset(truths), dataset(finds), kind)
        evaluation.params.maxDets = [max(COCO_DETECTIONS, 2 * crowded)]
        evaluation.params.areaRng = evaluation.params.areaRng[:1]  # objects of all sizes
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation


def _mean_precision(
    evaluation: COCOeval, own: int | slice = slice(None), overlaps: slice = slice(None)
) -> float | None:
    precision = evaluation.eval["precision"][overlaps, :, own]
    return 100 * float(precision[precision >= 0].mean()) if (precision >= 0).any() else None


def _text(value: float | None, style: str, otherwise: str = "-") -> str:
    return otherwise if value is None else format(value, style)
