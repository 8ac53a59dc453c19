"""What the report shows of a benchmark: its long tail, confusions and predicted attributes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.common.errors import UserError
from adefs_d2.common.images import read_image
from adefs_d2.evaluation.results import PredictedAttributes, ResultRow
from adefs_d2.experiments.runs import Run, dataset_name
from adefs_d2.visualize.charts import long_tail
from adefs_d2.visualize.pages import jpeg_crop

CONFUSIONS_SHOWN = 6


@dataclass
class ConfusedPair:
    """A class, what it was taken for, and JPEG crops of both."""

    name: str
    guess: str
    share: float
    crops: list[bytes]
    guess_crops: list[bytes]  # what the guessed class looks like


@dataclass
class DescribedObject:
    """A novel object and the attributes predicted for it."""

    name: str
    crops: list[bytes]
    attributes: list[tuple[str, float, bool | None]]  # name, probability, whether it is labelled so


@dataclass
class Examples:
    """The report's section on one benchmark."""

    dataset: str
    marks: list[str]
    missing: list[str] = field(default_factory=list)  # why something is not shown
    summary: str = ""
    histogram: bytes = b""
    confusions_of: str = ""
    confusions: list[ConfusedPair] = field(default_factory=list)
    attributes_of: str = ""
    objects: list[DescribedObject] = field(default_factory=list)


def gather_examples(runs: list[Run], moved: Sequence[Path], images: Path | None) -> list[Examples]:
    """One for each benchmark. `moved` and `images` are tried before the recorded places."""
    by_benchmark = defaultdict(list)
    for run in runs:
        by_benchmark[run.benchmark.fingerprint].append(run)
    folders = {}
    for folder in moved:
        fingerprint = Benchmark(folder).fingerprint
        if fingerprint not in by_benchmark:
            raise UserError(f"--benchmark: none of these runs was made on {folder}.")
        folders[fingerprint] = folder
    sections, images_fit = [], False
    for fingerprint, members in by_benchmark.items():
        facts = members[0].benchmark
        section = Examples(
            dataset_name(facts.dataset), [m for m in members[0].caveats if "generated" in m]
        )
        sections.append(section)
        try:
            folder = folders.get(fingerprint, Path(facts.folder))
            benchmark = Benchmark(folder, images)
            if benchmark.fingerprint != fingerprint:
                raise UserError(f"{folder} has been built again with other data.")
        except UserError as error:
            section.missing.append(f"{error} Give the runs' benchmark as --benchmark DIR.")
            continue
        if images and _has_images(benchmark):
            images_fit = True
        elif images:
            benchmark = Benchmark(folder)
        _Gatherer(benchmark, section).fill(members)
    if images and not images_fit:
        raise UserError(f"--images: {images} does not hold the images of these runs' benchmark.")
    return sections


def _has_images(benchmark: Benchmark) -> bool:
    try:
        return benchmark.image_root.is_dir()
    except UserError:
        return False


def _prominence(row: ResultRow) -> tuple[bool, int, float]:
    """The mistakes worth showing are those that the best classifier still makes."""
    return row.split == "novel_test", row.shots, row.top1


class _Gatherer:
    def __init__(self, benchmark: Benchmark, section: Examples) -> None:
        self.benchmark, self.section = benchmark, section
        self.positions = {item.id: index for index, item in enumerate(benchmark.categories)}

    def fill(self, runs: list[Run]) -> None:
        self._add_long_tail()
        try:
            if rows := [(run, row) for run in runs for row in run.results if row.confusions]:
                self._add_confusions(*max(rows, key=lambda pair: _prominence(pair[1])))
            if described := [run for run in runs if run.predicted_attributes]:
                run = max(
                    described, key=lambda r: r.base_val.get("attributes_average_precision", 0)
                )
                self.section.attributes_of = run.name
                self.section.objects = list(map(self._described, run.predicted_attributes))
        except LookupError:
            self.section.missing.append(f"A run names regions that {self.benchmark.folder} lacks.")

    def _add_long_tail(self) -> None:
        benchmark, classes = self.benchmark, self.benchmark.categories
        counts = np.bincount(benchmark.regions["category"], minlength=len(classes))
        present = np.flatnonzero(counts)
        least, most = present[np.argsort(counts[present])[[0, -1]]]
        self.section.histogram = long_tail(
            counts[present], np.array([classes[index].split for index in present])
        )
        self.section.summary = (
            f"{counts.sum():,} regions of {len(present):,} classes in {len(benchmark.images):,} "
            f"images, from {classes[most].name} ({counts[most]:,}) "
            f"to {classes[least].name} ({counts[least]:,})."
        )

    def _add_confusions(self, run: Run, row: ResultRow) -> None:
        benchmark, split = self.benchmark, row.split.replace("_", "-")
        self.section.confusions_of = f"{run.name}, {row.classifier}, {row.shots}-shot on {split}"
        for pair in (row.confusions or [])[:CONFUSIONS_SHOWN]:
            true, guess = self.positions[pair.class_id], self.positions[pair.guessed_class_id]
            members = np.flatnonzero(benchmark.regions["category"] == guess).tolist()
            largest = max(members, key=lambda region: benchmark.annotations[region].area)
            self.section.confusions.append(
                ConfusedPair(
                    benchmark.categories[true].name,
                    benchmark.categories[guess].name,
                    pair.share,
                    self._crops([self._region(key) for key in pair.region_ids]),
                    self._crops([largest]),
                )
            )

    def _described(self, predicted: PredictedAttributes) -> DescribedObject:
        benchmark, region = self.benchmark, self._region(predicted.region_id)
        row = benchmark.regions[region]
        category = benchmark.categories[row["category"]]
        labels = benchmark.images[row["image"]].attributes or category.attributes or []
        holds = {
            n: value >= 0.5 for n, value in zip(benchmark.attribute_names, labels, strict=False)
        }
        attributes = [(name, p, holds.get(name)) for name, p in predicted.attributes.items()]
        return DescribedObject(category.name, self._crops([region]), attributes)

    def _region(self, region_id: int) -> int:
        return int(np.flatnonzero(self.benchmark.regions["id"] == region_id)[0])

    def _crops(self, regions: list[int]) -> list[bytes]:
        """Empty where the images cannot be read: the figures do not depend on them."""
        try:
            return [self._crop(region) for region in regions]
        except UserError as error:
            self.section.missing[:] = self.section.missing or [str(error)]
            return []

    def _crop(self, region: int) -> bytes:
        benchmark = self.benchmark
        image = benchmark.images[benchmark.regions["image"][region]]
        path, box = benchmark.image_path(image), benchmark.annotations[region].bbox
        return jpeg_crop(lambda scale: read_image(path, scale)[0], image.width, box)
