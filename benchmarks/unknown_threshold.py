"""Measures a recogniser's probabilities and its "unknown" threshold on classes left out.

Each trial teaches a few examples of some classes, then asks about the regions of all classes in
the images that gave no example. Regions are tight boxes, as a user draws them, or whole images.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from adefs_d2.recogniser.extraction import embed_photos
from scipy.stats import mannwhitneyu

from adefs_d2.benchmark.folder import SUBSETS, Benchmark
from adefs_d2.data.label_space import limit_per_class
from adefs_d2.recogniser.examples import Example, ExampleSet
from adefs_d2.recogniser.fitting import fit_head, left_out_guesses
from adefs_d2.recogniser.inputs import Photo
from adefs_d2.recogniser.predictions import UNKNOWN_BELOW
from adefs_d2.recogniser.teaching import load_embedder


def embed_benchmark(benchmark, embedder, subsets, per_class):
    regions = np.concatenate([benchmark.regions_in(subset) for subset in subsets])
    regions = limit_per_class(benchmark, np.sort(regions), per_class, seed=0)
    photos = []
    for region in regions:
        image = benchmark.images[benchmark.regions["image"][region]]
        size, box = (image.height, image.width), benchmark.annotations[region].bbox
        photos.append(Photo(benchmark.image_path(image), image.file_name, size=size, boxes=[box]))
    pooled, summaries = map(torch.cat, zip(*embed_photos(embedder, photos), strict=True))
    rows = benchmark.regions[regions]
    return {
        "pooled": pooled,
        "summaries": summaries,
        "classes": torch.from_numpy(np.unique(rows["category"], return_inverse=True)[1]),
        "images": torch.from_numpy(rows["image"].copy()),
    }


def auroc(scores, known):
    statistic = mannwhitneyu(scores[known], scores[~known]).statistic
    return statistic / (known.sum() * (~known).sum())


def calibration_error(confidence, right, bins=10):
    """The mean gap between confidence and accuracy, over bins of equal width."""
    places = np.minimum(confidence * bins, bins - 1).astype(int)
    return np.abs(np.bincount(places, confidence - right)).sum() / len(right)


def trial(data, ways, shots, whole_images, threshold, rng):
    """The trial's figures, and the confidence and rightness of its answers on known classes."""
    classes, images = data["classes"].numpy(), data["images"].numpy()
    taught = rng.choice(np.flatnonzero(np.bincount(classes) > shots), ways, replace=False)
    rows = np.concatenate([rng.permutation(np.flatnonzero(classes == n))[:shots] for n in taught])
    items = [Example(str(classes[row]), "", "", whole_images) for row in rows]
    examples = ExampleSet(items, data["pooled"][rows], data["summaries"][rows])
    head, asked = fit_head(examples), ~np.isin(images, images[rows])
    chances, familiarity = (
        t.numpy() for t in head(data["pooled"][asked], data["summaries"][asked])
    )
    known = np.isin(classes[asked], taught)
    right = (taught[chances.argmax(axis=1)] == classes[asked])[known]
    left_out = (left_out_guesses(examples, head.mix) == examples.classes).float().mean()
    figures = {
        "Top-1": right.mean(),
        "Leave-one-out": float(left_out) if shots > 1 else np.nan,
        "AUROC": auroc(familiarity, known),
        "Softmax AUROC": auroc(chances.max(axis=1), known),
        "Known kept": (familiarity[known] >= threshold).mean(),
        "Unknown rejected": (familiarity[~known] < threshold).mean(),
    }
    return figures, chances.max(axis=1)[known], right


def measure(data, ways, shots, whole_images, threshold, trials):
    rng = np.random.default_rng(0)
    runs = [trial(data, ways, shots, whole_images, threshold, rng) for _ in range(trials)]
    figures, confidence, right = zip(*runs, strict=True)
    means = {name: np.mean([item[name] for item in figures]) for name in figures[0]}
    error = calibration_error(np.concatenate(confidence), np.concatenate(right))
    return means | {"Calibration error": error}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("benchmark", type=Path, help="a folder from `adefs build`")
    add("--subsets", nargs="+", choices=SUBSETS, default=["novel_test"])
    add("--per-class", type=int, default=15, help="regions")
    add("--ways", type=int, nargs="+", default=[5], help="classes taught")
    add("--shots", type=int, nargs="+", default=[1, 5])
    add("--trials", type=int, default=200)
    add("--unknown-below", type=float, default=UNKNOWN_BELOW)
    add("--weights", type=Path, help="a checkpoint, in place of DINOv2-S alone")
    args = parser.parse_args()

    benchmark = Benchmark(args.benchmark)
    embedder = load_embedder(args.weights, None)
    data = embed_benchmark(benchmark, embedder, args.subsets, args.per_class)
    whole_images = benchmark.info.regions == "images"
    rows = {
        (ways, shots): measure(data, ways, shots, whole_images, args.unknown_below, args.trials)
        for ways in args.ways
        for shots in args.shots
    }
    print("| Classes | Examples |", " | ".join(next(iter(rows.values()))), "|")
    for (ways, shots), figures in rows.items():
        cells = ["-" if np.isnan(value) else f"{100 * value:.1f}" for value in figures.values()]
        print(f"| {ways} | {shots} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
