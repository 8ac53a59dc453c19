"""Draws a few examples of each class from a larger set."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

from adefs_d2.common.seeds import derive_seed
from adefs_d2.sources.class_names import class_key
from adefs_d2.sources.records import LabelledImage


def draw_shots(images: Iterable[LabelledImage], shots: int, seed: int = 0) -> list[LabelledImage]:
    """The images that hold `shots` random objects of each class, with only those objects.

    An image gives a second object of a class only when every other image has given one. With one
    seed, more shots include fewer, and a class's draw does not depend on the other classes.
    """
    images = list(images)
    candidates: dict[str, list[tuple[int, int, int, int]]] = defaultdict(list)
    for place, image in enumerate(images):
        file_name, by_class = PurePosixPath(image.file_name).name, defaultdict(list)
        for index, segment in enumerate(image.segments):
            name = class_key(segment.name)
            by_class[name].append((derive_seed(seed, ascii(file_name), name, *segment.box), index))
        for name, lots in by_class.items():
            # The image's own lot decides, or crowded images would be drawn more often.
            lot = derive_seed(seed, ascii(file_name), name)
            turns = enumerate(sorted(lots))
            candidates[name] += [(turn, lot, place, index) for turn, (_, index) in turns]
    drawn = defaultdict(list)
    for of_class in candidates.values():
        for *_, place, index in sorted(of_class)[:shots]:
            drawn[place].append(index)
    return [
        images[place].with_segments(images[place].segments[index] for index in sorted(indices))
        for place, indices in sorted(drawn.items())
    ]
