"""AP, F1 and CPU time of `adefs find` on the four tasks, beside the grid recipe.

    python -m benchmarks.finding DATA --cache DIR --shots 5 1 10
    python -m benchmarks.finding DATA --photos 3 --methods find grid grid-stock

With --cache, times count only with --time.
"""

import argparse
import json
import resource
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from adefs_d2.evaluation.detection import score_finds
from adefs_d2.modeling.finding.guided import MIN_SCORE
from adefs_d2.modeling.finding.presets import PRESETS
from adefs_d2.recogniser import PhotoFinds, Recogniser
from adefs_d2.recogniser.finds import draw_finds, find_in_photo
from adefs_d2.recogniser.picture_folder import PictureFolder
from adefs_d2.sources import LabelledImage, Segment, write_labels
from benchmarks.finding.cache import caching
from benchmarks.finding.grid_recipe import GridRecipe
from benchmarks.finding.tasks import DATASETS, Task

Method = Callable[[LabelledImage], list[Segment]]
FIGURES = (
    *("photos", "box_ap", "box_ap50", "mask_ap", "precision", "recall", "f1", "best_f1"),
    *("best_min_score", "counting_error", "empty_photos", "empty_photos_with_finds"),
)


def teach(task: Task, shots: int, args: argparse.Namespace) -> Recogniser:
    """Through a label file and a recogniser file, as a user would."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.cache or Path(temporary)
        path = folder / f"{task.name}-{shots}-{args.preset}.safetensors"
        if not path.exists():
            labels, photos = Path(temporary) / "examples.json", task.examples(shots)
            for photo in photos:
                photo.file_name, photo.id = str(photo.source.resolve().relative_to(task.data)), None
            write_labels(labels, "coco", photos, sorted(task.labels))
            Recogniser.teach(labels, preset=args.preset, image_folder=task.data).save(path)
        return Recogniser.load(path)


def finder(recogniser: Recogniser, pictures: Path | None) -> Method:
    generator, folder = recogniser.proposal_generator(), PictureFolder(pictures, overwrite=True)

    def find(photo: LabelledImage) -> list[Segment]:
        finds = find_in_photo(recogniser.encoder.model, generator, photo, threshold=0)
        sure = PhotoFinds(photo.name, [item for item in finds.objects if item.score >= MIN_SCORE])
        folder.add(photo.name, lambda: draw_finds(photo, sure, recogniser.labels))
        return finds.segments

    return find


def measure(
    method: Method, photos: list[LabelledImage], labels: list[str], counts: Sequence[int] = ()
) -> Iterator[dict[str, Any]]:
    """The figures of all photos, or of the first so many for each of `counts`."""
    results, seconds = [], 0.0
    for photo in photos[: max(counts, default=None)]:
        start = time.process_time()
        results.append((photo, method(photo)))
        seconds += time.process_time() - start
        if len(results) in (*counts, len(photos)):
            scores = score_finds(results, labels, MIN_SCORE).as_dict()
            figures = {name: scores[name] for name in FIGURES}
            figures["cpu_seconds"] = seconds / len(results)
            figures["peak_gb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            yield {name: value and round(value, 3) for name, value in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="the folder that ADEFS_TEST_DATA names")
    add("--tasks", nargs="+", choices=DATASETS, default=list(DATASETS))
    add("--shots", nargs="+", type=int, default=[5])
    add("--preset", choices=PRESETS, default="default")
    add("--methods", nargs="+", choices=("find", "grid", "grid-stock"), default=["find"])
    add("--photos", nargs="+", type=int, default=[], help="score the first so many test photos")
    add("--cache", type=Path, help="keeps the recognisers and the encoders' outputs")
    add("--time", action="store_true", help="take only the recognisers from --cache")
    add("--pictures", type=Path)
    args = parser.parse_args()
    for shots in args.shots:
        for task in (Task(args.data.resolve(), name) for name in args.tasks):
            with caching(args.cache):
                recogniser = teach(task, shots, args)
            with caching(None if args.time else args.cache):
                for name in args.methods:
                    if name == "find":
                        method = finder(recogniser, args.pictures and args.pictures / task.name)
                    else:
                        method = GridRecipe(recogniser, stock=name == "grid-stock")
                    run = {"task": task.name, "shots": shots, "preset": args.preset, "method": name}
                    for figures in measure(method, task.test, recogniser.labels, args.photos):
                        print(json.dumps(run | figures), flush=True)


if __name__ == "__main__":
    main()
