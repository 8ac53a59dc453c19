"""The four tasks under ADEFS_TEST_DATA, and the photos that may be used to develop on."""

import random
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from adefs_d2.sources import LabelledImage, Segment, open_photos

# The fully labelled photos that each task was drawn from, and their folder.
DATASETS = {
    "coco": ("coco/instances.json", "coco/images"),
    "aquarium": ("finding/aquarium/valid", None),
    "chess": ("finding/chess/valid", None),
    "bccd": ("finding/bccd", None),
}
LEAST_EXAMPLE_SIDE = 32  # pixels
GIVEN_SHOTS = 5


@dataclass
class Task:
    """A folder with `examples.json` and `test.json`, whose paths start at `data`."""

    data: Path
    name: str

    def file(self, name: str) -> Path:
        return self.data / "finding/tasks" / self.name / f"{name}.json"

    @cached_property
    def given(self) -> list[LabelledImage]:
        return open_photos(self.file("examples"), "teach", image_folder=self.data).read_all()

    @cached_property
    def test(self) -> list[LabelledImage]:
        return open_photos(self.file("test"), "evaluate", image_folder=self.data).read_all()

    @property
    def labels(self) -> set[str]:
        return {segment.name for photo in self.given for segment in photo.segments}

    @cached_property
    def others(self) -> list[LabelledImage]:
        """The dataset's photos that are not test photos, with all of their labels."""
        labels, images = DATASETS[self.name]
        folder = self.data / images if images else None
        photos = open_photos(self.data / labels, "predict", image_folder=folder).read_all()
        tested = {photo.source.resolve() for photo in self.test}
        return [photo for photo in photos if photo.source.resolve() not in tested]

    def examples(self, shots: int) -> list[LabelledImage]:
        """The first given boxes of each class; past five, others, if possible in their photos."""
        pairs = [(photo, segment) for photo in self.given for segment in photo.segments]
        if shots > GIVEN_SHOTS:
            used = {photo.source.resolve() for photo in self.given}
            more = [(photo, segment) for photo in self.others for segment in photo.segments]
            more = [
                (photo, s) for photo, s in more if is_large(s) and not _is_among(photo, s, pairs)
            ]
            random.Random(0).shuffle(more)
            pairs += sorted(more, key=lambda pair: pair[0].source.resolve() not in used)
        chosen: dict[Path, LabelledImage] = {}
        for label in sorted(self.labels):
            for photo, segment in [pair for pair in pairs if pair[1].name == label][:shots]:
                own = chosen.setdefault(photo.source.resolve(), photo.with_segments([]))
                own.segments.append(
                    Segment(0, segment.box, 0, name=label, exact_box=segment.exact_box)
                )
        return list(chosen.values())


def is_large(segment: Segment) -> bool:
    return min(segment.box[2:]) >= LEAST_EXAMPLE_SIDE


def _is_among(
    photo: LabelledImage, segment: Segment, pairs: list[tuple[LabelledImage, Segment]]
) -> bool:
    return any(
        other.source.name == photo.source.name
        and max(abs(a - b) for a, b in zip(segment.box, given.box, strict=True)) <= 2
        for other, given in pairs
    )
