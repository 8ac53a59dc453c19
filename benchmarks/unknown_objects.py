"""Measures how many known objects a recogniser calls unknown, and how many strangers.

Each trial teaches a few examples of some classes, then asks about objects of all classes in the
photos that gave no example. Objects are tight boxes, as a user draws them; CUB has whole images.
The settings were chosen on other classes of COCO, and on other photos of the other datasets.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.data.label_space import limit_per_class
from adefs_d2.recogniser.examples import Example, ExampleSet
from adefs_d2.recogniser.fitting import fit_head
from adefs_d2.recogniser.predictions import UNKNOWN_BELOW
from adefs_d2.recogniser.teaching import load_encoder, mean_of_unrelated
from adefs_d2.sources import LabelledImage, detection, open_photos
from benchmarks.finding.cache import cached

FRAMES, CUB_DEVELOPMENT_PHOTOS = 5, 14
# For each dataset: the objects drawn of each class, how many of them get a burst, and the numbers
# of classes to teach.
PLAN = {
    "COCO": (15, 1, [1, 5, 23]),
    "CUB": (16, 2, [1, 5]),
    "Aquarium": (20, 2, [5, 7]),
    "Chess": (16, 1, [5, 12]),
    "Blood": (30, 3, [3]),
}
TASKS = {"Aquarium": "aquarium", "Chess": "chess", "Blood": "bccd"}


def coco_objects(folder, per_class):
    benchmark = Benchmark(folder)
    regions = np.sort(benchmark.regions_in("novel_test"))
    for region in limit_per_class(benchmark, regions, per_class, seed=0):
        row = benchmark.regions[region]
        image, name = benchmark.images[row["image"]], benchmark.categories[row["category"]].name
        segments, path = (
            [detection(name, benchmark.annotations[region].bbox)],
            benchmark.image_path(image),
        )
        yield LabelledImage("", image.height, image.width, segments=segments, source=path)


def objects_by_class(name, args):
    """Images with one segment each, in random order."""
    if name == "COCO":
        images = coco_objects(args.coco, PLAN[name][0])
    elif name == "CUB":
        folders = sorted((args.data / "CUB_200_2011/images").iterdir())
        photos = {
            folder.name: sorted(folder.iterdir())[CUB_DEVELOPMENT_PHOTOS:] for folder in folders
        }
        images = open_photos(photos, "teach").read_all()
    else:
        labels = args.data / "finding/tasks" / TASKS[name] / "test.json"
        images = open_photos(labels, "evaluate", image_folder=args.data).read_all()
    by_class = defaultdict(list)
    for image in images:
        for segment in image.segments:
            by_class[segment.name].append(image.with_segments([segment]))
    rng = np.random.default_rng(0)
    return [[items[n] for n in rng.permutation(len(items))] for items in by_class.values()]


def next_frame(image, rng):
    """The same view, moved by up to 3%, with other noise and up to 5% more or less light."""
    pixels = np.array(image.read()) * rng.uniform(0.95, 1.05)
    frame = Image.fromarray((pixels + rng.normal(0, 2, pixels.shape)).clip(0, 255).astype(np.uint8))
    x, y, width, height = image.segments[0].box
    dx, dy = (rng.uniform(-0.03, 0.03, 2) * (width, height)).round().astype(int).tolist()
    box = max(x + dx, 0), max(y + dy, 0), width, height
    if image.is_whole:
        frame = frame.crop((*box[:2], width + min(dx, 0), height + min(dy, 0)))
        box = (0, 0, *frame.size)
    return LabelledImage("", *frame.size[::-1], segments=[detection("", box)], source=frame)


@dataclass
class Embedded:
    tensors: dict
    classes: np.ndarray
    photos: np.ndarray
    originals: np.ndarray  # the row that a frame of a burst repeats, else -1
    is_whole: bool


def embed(name, args, encoder):
    (per_class, bursts, _), rng = PLAN[name], np.random.default_rng(0)
    parts, rows = [], []
    for number, objects in enumerate(objects_by_class(name, args)):
        images, first = objects[:per_class], len(rows)
        rows += [(number, str(image.source), -1) for image in images]
        for place, image in enumerate(images[:bursts]):
            images += [next_frame(image, rng) for _ in range(FRAMES - 1)]
            rows += [(number, str(image.source), first + place)] * (FRAMES - 1)
        parts.append(encoder.embed(images))
    tensors = {key: torch.cat([part[key] for part in parts]) for key in parts[0]}
    classes, photos, originals = zip(*rows, strict=True)
    photos = np.unique(photos, return_inverse=True)[1].tolist()
    columns = torch.tensor([classes, photos, originals])
    return {"tensors": tensors, "columns": columns, "is_whole": images[0].is_whole}


def embedded(name, args, encoder):
    stored = cached(args.cache / f"{name}.pt", lambda: embed(name, args, encoder))
    return Embedded(stored["tensors"], *stored["columns"].numpy(), stored["is_whole"])


def draw(data, number, kind, place, rng):
    """The rows that teach the class `number`, which is the `place`-th to be taught."""
    own = rng.permutation(np.flatnonzero((data.classes == number) & (data.originals < 0)))
    if kind == "12, the others 1":
        return own[: min(12, len(own) - 2) if place == 0 else 1]
    if "burst" not in kind:
        return own[: int(kind)]
    first = rng.choice(data.originals[(data.classes == number) & (data.originals >= 0)])
    others = own[own != first][: 4 * kind.startswith("5")]
    return np.concatenate([[first], np.flatnonzero(data.originals == first), others])


def trial(data, elsewhere, unrelated, ways, kind, rng):
    taught = rng.choice(data.classes.max() + 1, ways, replace=False)
    rows = np.concatenate([draw(data, n, kind, place, rng) for place, n in enumerate(taught)])
    box = None if data.is_whole else (0, 0, 1, 1)
    # A frame of a burst is a file of its own.
    files = np.where(data.originals[rows] < 0, data.photos[rows], -1 - rows)
    items = [
        Example(str(n), "", box, str(f)) for n, f in zip(data.classes[rows], files, strict=True)
    ]
    tensors = {key: vectors[rows] for key, vectors in data.tensors.items()}
    head = fit_head(ExampleSet.of(items, tensors), unrelated)

    def ask(asked, which):
        chances, familiarity = head(
            asked.tensors["pooled"][which], asked.tensors["summaries"][which]
        )
        return chances.numpy(), familiarity.numpy()

    asked = (data.originals < 0) & ~np.isin(data.photos, data.photos[rows])
    (chances, familiarity), truth = ask(data, asked), data.classes[asked]
    known = np.isin(truth, taught[1:] if "others" in kind else taught)
    return {
        "right": (taught[chances.argmax(axis=1)] == truth)[known],
        "probability": chances.max(axis=1)[known],
        "known": familiarity[known],
        "strangers": familiarity[~np.isin(truth, taught)],
        "elsewhere": ask(elsewhere, elsewhere.originals < 0)[1],
    }


def figures(runs):
    """In percent, as means over the trials that have such objects."""

    def mean(key, below=None):
        values = [run[key] if below is None else run[key] < below for run in runs if len(run[key])]
        return f"{100 * np.mean([row.mean() for row in values]):.1f}" if values else "-"

    known = np.concatenate([run["known"] for run in runs])
    return {
        "Known objects a trial": f"{len(known) / len(runs):.0f}",
        "Top-1": mean("right"),
        "Mean probability": mean("probability"),
        "Known lost": mean("known", UNKNOWN_BELOW),
        "Its other classes rejected": mean("strangers", UNKNOWN_BELOW),
        "The same at 8% lost": mean("strangers", np.quantile(known, 0.08)),
        "Another dataset rejected": mean("elsewhere", UNKNOWN_BELOW),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="the folder of real samples")
    add("coco", type=Path, help="the COCO sample, as a folder from `adefs build`")
    add("--cache", type=Path, required=True, help="a folder for one model's vectors")
    add("--trials", type=int, default=200)
    add("--config-file", type=Path, help="a pretrained trunk, in place of the default")
    args = parser.parse_args()

    encoder = load_encoder(None, args.config_file)
    datasets = {name: embedded(name, args, encoder) for name in PLAN}
    unrelated, lines = mean_of_unrelated(encoder), []
    for name, data in datasets.items():
        elsewhere = datasets["Blood" if name == "COCO" else "COCO"]
        for ways in PLAN[name][2]:
            more = ["1 burst", "5, one a burst", "12, the others 1"] * (ways in (3, 5))
            for kind in ["1", "5", *more]:
                rng = np.random.default_rng(0)
                runs = [
                    trial(data, elsewhere, unrelated, ways, kind, rng) for _ in range(args.trials)
                ]
                lines.append([name, str(ways), kind, *figures(runs).values()])
    for cells in [["Data", "Classes", "Examples", *figures(runs)], *lines]:
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
