"""Whole `predict` and `find` commands, against a timm script and the grid recipe."""

import shutil
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace
from PIL import Image

from adefs_d2.sources import LabelledImage, write_labels
from benchmarks.finding.tasks import Task, is_large
from benchmarks.speed import timm_script
from benchmarks.speed.harness import Work, command, compare, report_ratio, samples

FIND_PHOTOS, MANY_CLASSES, FEW_CLASSES = 8, 100, 5


def _adefs(*words: object) -> partial[Work]:
    return partial(command, "-m", "adefs_d2", *words)


def _find(recogniser: Path, photos: Path) -> partial[Work]:
    return _adefs("find", recogniser, photos, "--output", "OUT/found.json")


def run_predict(scratch: Path) -> None:
    folder, recogniser = samples() / "CUB_200_2011/images", scratch / "birds.safetensors"
    _adefs("teach", folder, "--shots", 2, "--preset", "predict-only", "--output", recogniser)()()
    torch.save(torch.randn(10, 384), means := scratch / "means.pt")
    every_photo = sorted(folder.glob("*/*.jpg"))
    for photos, rounds in (every_photo[:1], 5), (every_photo, 2):
        script = timm_script.__file__, means, "OUT/labels.csv", *photos
        theirs, ours = compare(
            {
                f"timm script, {len(photos)} photos": partial(command, *script, HF_HUB_OFFLINE="1"),
                "adefs predict": _adefs("predict", recogniser, *photos, "--output", "OUT/l.csv"),
            },
            rounds,
            warm_up=len(photos) == 1,
        ).values()
        report_ratio("predict", theirs, ours)


def _taught(scratch: Path, classes: int) -> Path:
    """From the 100 boxes of COCO's most crowded development photos.

    With 100 classes, each box is one. Otherwise they keep their names, and the commonest count.
    """
    if (recogniser := scratch / f"{classes}.safetensors").exists():
        return recogniser
    every = Task(samples(), "coco").others
    crowded = [photo.with_segments(filter(is_large, photo.segments)) for photo in every]
    photos: list[LabelledImage] = []
    for photo in sorted(crowded, key=lambda photo: -len(photo.segments)):
        if room := MANY_CLASSES - sum(len(own.segments) for own in photos):
            photos.append(photo.with_segments(photo.segments[:room]))
    if classes == MANY_CLASSES:
        for number, photo in enumerate(photos):
            photo.segments = [
                replace(s, name=f"{s.name} {number}.{n}") for n, s in enumerate(photo.segments)
            ]
    counts = Counter(segment.name for photo in photos for segment in photo.segments)
    names = [name for name, _ in counts.most_common(classes)]
    photos = [photo.with_segments(s for s in photo.segments if s.name in names) for photo in photos]
    write_labels(labels := scratch / f"{classes}.json", "coco", photos, names)
    images = "--images", samples() / "coco/images"
    _adefs("teach", labels, *images, "--shots", 5, "--output", recogniser)()()
    return recogniser


def _taught_large(scratch: Path) -> Path:
    """The `coco` task's examples of two large classes, and of one small enough for tiles."""
    if not (recogniser := scratch / "large.safetensors").exists():
        names = ["airplane", "cat", "chair"]
        given = Task(samples(), "coco").given
        photos = [p.with_segments(s for s in p.segments if s.name in names) for p in given]
        write_labels(labels := scratch / "large.json", "coco", photos, names)
        _adefs("teach", labels, "--images", samples(), "--output", recogniser)()()
    return recogniser


def _large_objects(scratch: Path, sides: tuple[int, int], suffix: str) -> Path:
    """A test photo of an aeroplane, at another size, with a camera's noise."""
    if not (path := scratch / f"large-{sides[0]}{suffix}").exists():
        tested = Task(samples(), "coco").test
        photo = next(p for p in tested if any(s.name == "airplane" for s in p.segments))
        pixels = np.array(photo.read().resize(sides, Image.Resampling.BICUBIC))
        pixels ^= np.random.default_rng(0).integers(0, 4, (*sides[::-1], 1), dtype=np.uint8)
        Image.fromarray(pixels).save(path, quality=90, compress_level=1)
    return path


def run_find(scratch: Path) -> None:
    few, many = _taught(scratch, FEW_CLASSES), _taught(scratch, MANY_CLASSES)
    (photos := scratch / "photos").mkdir()
    for photo in Task(samples(), "coco").test[:FIND_PHOTOS]:
        shutil.copy(photo.source, photos)
    recipe = "-m", "benchmarks.finding.grid_recipe", few, photos, "OUT/found.json"
    grid, ours, with_many = compare(
        {
            f"grid recipe, {FIND_PHOTOS} photos": partial(command, *recipe, ADEFS_RUNTIME="torch"),
            f"adefs find, {FEW_CLASSES} classes": _find(few, photos),
            f"adefs find, {MANY_CLASSES} classes": _find(many, photos),
        },
        rounds=1,
        warm_up=0,
    ).values()
    report_ratio("find", grid, ours)
    report_ratio("the cost of more classes", with_many, ours)
    taught = _taught_large(scratch)
    large, small = compare(
        {
            f"adefs find, {width} x {height}": _find(
                taught, _large_objects(scratch, (width, height), ".jpg")
            )
            for width, height in ((4000, 3000), (640, 480))
        },
        rounds=2,
        warm_up=0,
    ).values()
    report_ratio("the cost of more pixels", large, small)


def run_memory(scratch: Path) -> None:
    recogniser, contenders = _taught_large(scratch), {}
    for suffix in (".jpg", ".png"):
        photo = _large_objects(scratch, (12_640, 9_480), suffix)
        contenders[f"predict, 120 megapixels, {suffix}"] = _adefs(
            "predict", recogniser, photo, "--pictures", "OUT"
        )
        # The second is decoded while the networks hold the memory that the first made them take.
        contenders[f"find, 120 megapixels, {suffix}"] = _adefs(
            "find", recogniser, _large_objects(scratch, (640, 480), ".jpg"), photo
        )
    compare(contenders, rounds=1, warm_up=0)
