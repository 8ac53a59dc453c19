"""Deal the classes' quotas out to pictures, and write the dataset."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from adefs_d2.scenes.ade_files import (
    INDEX_NAME,
    image_paths,
    write_attributes,
    write_index,
    write_picture,
)
from adefs_d2.scenes.catalogue import QUOTA_IMAGES, SCENES, TOYS, Toy
from adefs_d2.scenes.picture import draw_picture

MIN_SIDE = 64
FAVOURITE_SCENE_ODDS = 4


def generate_scenes(
    folder: Path, *, images: int = 400, size: tuple[int, int] = (128, 160), seed: int = 0
) -> None:
    """Write `images` pictures of `size` (height, width), with labels, index and attributes.

    The same arguments give the same bytes. Each class's number of regions is proportional to
    `images` and does not depend on `size` or `seed`.
    """
    if images < len(SCENES):
        raise ValueError(f"images must be at least {len(SCENES)}, one per scene; got {images}")
    if min(size) < MIN_SIDE:
        raise ValueError(f"both sides of size must be at least {MIN_SIDE} pixels; got {size}")
    if (folder / INDEX_NAME).exists() or (folder / "images").exists():
        raise FileExistsError(f"{folder} already holds a dataset; remove it or choose a new folder")

    rng = np.random.default_rng(seed)
    scenes = [list(SCENES)[number % len(SCENES)] for number in range(images)]
    paths = image_paths(scenes)
    counts: Counter[str] = Counter()
    for path, scene, toys in zip(paths, scenes, _deal_toys(scenes, rng), strict=True):
        picture = draw_picture(scene, toys, size, rng)
        write_picture(folder / path, picture)
        counts.update(picture.objects.names + picture.parts.names)
    write_attributes(folder)
    # Last, so that a folder with an index is complete.
    write_index(folder, paths, counts)


def _deal_toys(scenes: Sequence[str], rng: np.random.Generator) -> list[list[Toy]]:
    """Fill the pictures evenly, each class leaning towards its favourite scene."""
    images = len(scenes)
    deck = [toy for toy in TOYS for _ in range(round(toy.quota * images / QUOTA_IMAGES))]
    vacancies = np.bincount(np.arange(len(deck)) % images, minlength=images)
    rng.shuffle(vacancies)
    odds = {name: np.where(np.array(scenes) == name, FAVOURITE_SCENE_ODDS, 1) for name in SCENES}
    hands: list[list[Toy]] = [[] for _ in scenes]
    for card in rng.permutation(len(deck)):
        weights = vacancies * odds[deck[card].favourite_scene]
        image = rng.choice(images, p=weights / weights.sum())
        vacancies[image] -= 1
        hands[image].append(deck[card])
    return hands
