"""`fewshot.json` as one typed record, which evaluation writes and the report reads. No torch."""

from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Struct

from adefs_d2 import __version__
from adefs_d2.common.errors import UserError, check_format_version
from adefs_d2.common.files import read_json, write_json

RESULTS, RESULTS_VERSION = "fewshot.json", 1
USES_ATTRIBUTES, USES_NAMES = "uses novel-class attributes", "uses novel-class names"


class Confusion(Struct):
    """A class whose queries were often taken for another."""

    class_id: int
    guessed_class_id: int
    share: float  # of the class's queries, in percent
    region_ids: list[int]  # the queries that were mistaken most often


class ResultRow(Struct, kw_only=True, omit_defaults=True):
    """One classifier's accuracy, in percent, for one split, protocol and number of shots.

    A `_ci95` is half the width of the 95% interval over trials, and None for a single trial.
    Rows with the same `draws` saw the same support sets, so their `top1_by_trial` can be paired.
    """

    split: str
    protocol: str  # paper, disjoint, episodes or all_classes
    classifier: str
    ways: int
    shots: int
    seed: int
    novel_attributes: bool  # whether the support regions' attributes were used
    novel_names: bool = False  # whether the classes' names were
    penalty: float | None = None  # in paper and disjoint rows
    queries: int | None = None  # of each class, in episodes
    draws: str
    left_out: list[str]  # names of the classes with too few regions
    trials: int
    top1: float
    top1_ci95: float | None
    top5: float
    top5_ci95: float | None
    top1_per_class: float
    top1_per_class_ci95: float | None
    top5_per_class: float
    top5_per_class_ci95: float | None
    top1_by_trial: list[float | None]  # None where a trial has no query
    confusions: list[Confusion] | None = None  # in paper rows

    @property
    def caveats(self) -> list[str]:
        """What this row used beside images."""
        return [USES_ATTRIBUTES] * self.novel_attributes + [USES_NAMES] * self.novel_names


class SupportDraws(Struct):
    """The support sets behind the rows whose `draws` is this one's."""

    draws: str
    class_ids: list[int]
    support_region_ids: list[list[int]]  # for each trial, class by class


class PredictedAttributes(Struct):
    """The likeliest attributes of one novel region, with their probabilities."""

    region_id: int
    attributes: dict[str, float]


class BenchmarkFacts(Struct):
    """Where the benchmark was, and what a reader of the results must know about it."""

    folder: str
    fingerprint: str
    dataset: str
    generated: bool
    box_crop: bool


class FindingRow(Struct):
    """COCO's AP of the saved classifier on a proposal generator's regions, from 0 to 100."""

    split: str
    classifier: str
    images: int
    box_ap: float | None
    box_ap50: float | None
    mask_ap: float | None


class FewShotResults(Struct, kw_only=True):
    """All that one evaluation of one checkpoint found. docs/few-shot.md describes each field."""

    format_version: int = RESULTS_VERSION
    adefs_version: str = __version__
    benchmark: BenchmarkFacts
    weights_sha256: str | None  # None without a checkpoint
    pretrained: bool
    settings: dict[str, Any]
    base_val: dict[str, float] = {}
    results: list[ResultRow]
    support_draws: list[SupportDraws] = []
    predicted_attributes: list[PredictedAttributes] = []
    notes: list[str] = []  # whole sentences for the reader, such as why a row is missing
    finding: FindingRow | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        """Raises UserError for a file that is damaged or from a later release."""
        content = read_json(path)
        version = content.get("format_version") if isinstance(content, dict) else None
        check_format_version(version, RESULTS_VERSION, path)
        try:
            return msgspec.convert(content, cls)
        except msgspec.ValidationError as error:
            raise UserError(f"{path} is damaged ({error}). Run `adefs fewshot` again.") from error

    def write(self, path: Path) -> None:
        """Replaces `path` atomically."""
        write_json(path, msgspec.to_builtins(self))

    def row(self, split: str, protocol: str, classifier: str, shots: int) -> ResultRow | None:
        """None if that combination was not evaluated."""
        wanted = (split, protocol, classifier, shots)
        rows = (r for r in self.results if (r.split, r.protocol, r.classifier, r.shots) == wanted)
        return next(rows, None)

    @property
    def caveats(self) -> list[str]:
        """What a reader must know before comparing these figures with others."""
        facts = {
            "generated scenes, not ADE20K": self.benchmark.generated,
            "pretrained weights": self.pretrained,
            "untrained weights": not self.pretrained and not self.weights_sha256,
            "images cropped to their boxes": self.benchmark.box_crop,
        }
        of_rows = sorted({mark for row in self.results for mark in row.caveats})
        return [text for text, holds in facts.items() if holds] + of_rows
