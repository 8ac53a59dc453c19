"""Development episodes: each photo's masks, judged by examples that come from other photos."""

import random
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_iou

from adefs_d2.modeling.finding.classes import TaughtClasses, Whitening
from adefs_d2.modeling.finding.cues import Cues, HeatMap, mask_cues
from adefs_d2.modeling.finding.encoders import Tile
from adefs_d2.modeling.finding.exemplars import Exemplars, describe_examples
from adefs_d2.modeling.finding.guided import GuidedProposals
from adefs_d2.modeling.finding.presets import PRESETS, build_encoders, generic_cells
from adefs_d2.modeling.finding.regions import Regions
from adefs_d2.modeling.finding.scorers import shipped_scorers
from adefs_d2.recogniser.finder import corners_of, photo_of
from adefs_d2.sources import LabelledImage
from benchmarks.finding.cache import CachedEncoders, cached
from benchmarks.finding.tasks import Task, is_large

FURTHER_PHOTOS = {"coco": 165, "aquarium": 5, "chess": 0, "bccd": 5}  # beside the examples' own
# The shots and the most classes of each episode. The first one guides the prompts.
EPISODES = {
    "coco": [(5, 60), (5, 20), (1, 30), (10, 20), (3, 5), (5, 20)],
    "aquarium": [(5, 7), (5, 7), (1, 7), (10, 7), (5, 1), (3, 3)],
    "chess": [(5, 12), (5, 12), (1, 12), (10, 12), (5, 3), (3, 1)],
    "bccd": [(5, 3), (5, 3), (1, 3), (1, 3), (10, 3), (5, 1), (5, 1), (3, 2)],
}
LEAST_PHOTOS = 3  # that show a class, for it to take part


@dataclass
class Trial:
    """One photo in one episode."""

    photo: LabelledImage
    examples: list[tuple[int, int]]  # each one's photo and segment
    classes: Tensor  # of the examples
    regions: Regions
    shortlist: Tensor
    cues: Cues
    outline_boxes: Tensor  # (N, 4)
    boxes: Tensor  # (N, K, 4) as they would be drawn for each shortlisted class
    ious: Tensor  # (N, K, objects), zero for an object of another class
    truth: Tensor  # (objects,) classes
    usable: Tensor  # (N,) False on an object of a class that must stay unseen


class Development:
    """A task's photos that are not test photos. Of COCO, only the other 60 classes are labelled."""

    def __init__(self, task: Task, preset: str, cache: Path) -> None:
        self.name, self.preset, self.cache = task.name, PRESETS[preset], cache
        self.encoders = CachedEncoders(build_encoders(self.preset, download=True), cache)
        self.unseen = task.labels if task.name == "coco" else set()
        by_file = {photo.source.resolve(): photo for photo in task.others}
        own = [by_file.pop(photo.source.resolve()) for photo in task.given]
        rest = list(by_file.values())
        random.Random(0).shuffle(rest)
        rest = [photo for photo in rest if any(map(is_large, self.labelled(photo).segments))]
        self.photos = own + rest[: FURTHER_PHOTOS[task.name]]

    def labelled(self, photo: LabelledImage) -> LabelledImage:
        return photo.with_segments(s for s in photo.segments if s.name not in self.unseen)

    def unseen_boxes(self, photo: LabelledImage) -> Tensor:
        return corners_of([s for s in photo.segments + photo.crowds if s.name in self.unseen])

    def tile(self, photo: LabelledImage) -> Tile:
        return self.encoders(photo_of(photo), (0, 0, photo.width, photo.height))

    def episodes(self) -> list[list[Trial]]:
        """For each of `EPISODES`, a trial for each photo in which the prompts gave a mask."""
        generic, (places, bank) = generic_cells(self.preset), self._bank()
        draws = [self._draw(places, seed, *plan) for seed, plan in enumerate(EPISODES[self.name])]
        spaces = [Whitening.of(bank[_rows(draw, places, -1)[0]], generic) for draw in draws]
        episodes: list[list[Trial]] = [[] for _ in draws]

        @lru_cache(4 * len(draws))  # most photos give no example, and so share their classes
        def taught(rows: tuple, numbers: tuple, whitening: Whitening) -> TaughtClasses:
            own = bank[torch.tensor(rows)]
            return TaughtClasses(own, torch.tensor(numbers), generic, whitening)

        for number, photo in enumerate(self.photos):
            tile, regions = self.tile(photo), None
            for trials, draw, whitening in zip(episodes, draws, spaces, strict=True):
                rows, numbers = _rows(draw, places, number)
                classes = taught(tuple(rows.tolist()), tuple(numbers.tolist()), whitening)
                heat_map = HeatMap.of(tile, classes)
                if not (regions := regions or self._masks(photo, tile, classes, heat_map)):
                    break
                shortlist, cues = mask_cues(regions, tile, classes, heat_map)
                outlines = tile.in_photo(regions.boxes)
                boxes = torch.stack([classes.habit(outlines, own) for own in shortlist.T], dim=1)
                boxes = boxes.clamp(min=0).minimum(torch.tensor(tile.window[2:]).repeat(2))
                objects = [s for s in photo.segments if s.name in draw[1]]
                truth = torch.tensor([list(draw[1]).index(s.name) for s in objects]).long()
                ious = box_iou(boxes.flatten(0, 1), corners_of(objects)).unflatten(
                    0, boxes.shape[:2]
                )
                usable = F.pad(box_iou(outlines, self.unseen_boxes(photo)), (0, 1)).amax(1) < 0.3
                examples = [places[row] for row in rows]
                ious = ious * (shortlist[..., None] == truth)
                trials.append(
                    Trial(
                        photo,
                        examples,
                        numbers,
                        regions,
                        shortlist,
                        cues,
                        outlines,
                        boxes,
                        ious,
                        truth,
                        usable,
                    )
                )
        return episodes

    def _bank(self) -> tuple[list[tuple[int, int]], Exemplars]:
        """Every object that could be an example, with its photo's and its segment's number."""
        places, parts = [], []
        for number, photo in enumerate(self.photos):
            own = [
                n for n, s in enumerate(photo.segments) if is_large(s) and s.name not in self.unseen
            ]
            if own:
                places += [(number, n) for n in own]
                parts.append(self._exemplars(photo.with_segments(photo.segments[n] for n in own)))
        return places, Exemplars.cat(parts)

    def _exemplars(self, photo: LabelledImage) -> Exemplars:
        def compute() -> dict[str, Tensor]:
            boxes = corners_of(photo.segments)
            return vars(describe_examples(self.encoders, photo_of(photo), boxes))

        path = self.cache / f"examples{self.encoders.trunk.channels}-{photo.source.stem}.pt"
        return Exemplars(**cached(path, compute))

    def _draw(
        self, places: list[tuple[int, int]], seed: int, shots: int, most: int
    ) -> tuple[int, dict[str, list[int]]]:
        rng, by_label = random.Random(seed), defaultdict(list)
        for row in rng.sample(range(len(places)), len(places)):
            number, segment = places[row]
            by_label[self.photos[number].segments[segment].name].append(row)
        common = [
            label
            for label, rows in by_label.items()
            if len({places[row][0] for row in rows}) >= LEAST_PHOTOS
        ]
        return shots, {
            label: by_label[label] for label in rng.sample(common, min(most, len(common)))
        }

    def _masks(
        self, photo: LabelledImage, tile: Tile, classes: TaughtClasses, heat_map: HeatMap
    ) -> Regions | None:
        """Both presets get those of the first to ask."""

        def compute() -> dict[str, Tensor]:
            scorers = shipped_scorers(self.preset.trunk)
            finder = GuidedProposals(self.encoders, self.preset, 1, classes, scorers)
            candidates = finder.search(tile, heat_map)
            return vars(candidates[0]) if candidates else {}

        stored = cached(self.cache / f"masks-{photo.source.stem}.pt", compute)
        return Regions(**stored) if stored else None


def _rows(
    draw: tuple[int, dict[str, list[int]]], places: list[tuple[int, int]], without: int
) -> tuple[Tensor, Tensor]:
    """A draw's examples from outside the photo `without`, and their classes."""
    shots, by_label = draw
    chosen = [
        [row for row in rows if places[row][0] != without][:shots] for rows in by_label.values()
    ]
    classes = [number for number, rows in enumerate(chosen) for _ in rows]
    return torch.tensor([row for rows in chosen for row in rows]), torch.tensor(classes)
