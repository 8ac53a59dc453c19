"""The published protocol: examples from COCO's train2017, and AP on all of val2017.

    python -m benchmarks.finding.full_coco COCO --shots 5 --draws 10 --cache DIR

COCO holds annotations/, train2017/ and val2017/. The examples are our own seeded draws of boxes of
at least 32 pixels a side, not any paper's.
"""

import argparse
import json
import random
import statistics
import tempfile
from pathlib import Path
from typing import Any

from adefs_d2.common.files import read_json, write_json
from adefs_d2.modeling.finding.presets import PRESETS
from adefs_d2.recogniser import Recogniser
from adefs_d2.sources import open_photos
from benchmarks.finding.__main__ import finder, measure
from benchmarks.finding.cache import caching
from benchmarks.finding.tasks import LEAST_EXAMPLE_SIDE

NOVEL_IDS = (1, 2, 3, 4, 5, 6, 7, 9, 16, 17, 18, 19, 20, 21, 44, 62, 63, 64, 67, 72)  # Pascal VOC's


def draw_examples(train: dict[str, Any], shots: int, seed: int) -> dict[str, Any]:
    """A COCO file with boxes only."""
    rng, chosen = random.Random(seed), []
    for category in NOVEL_IDS:
        usable = [
            item
            for item in train["annotations"]
            if item["category_id"] == category
            and not item["iscrowd"]
            and min(item["bbox"][2:]) >= LEAST_EXAMPLE_SIDE
        ]
        chosen += [item | {"segmentation": []} for item in rng.sample(usable, shots)]
    used = {item["image_id"] for item in chosen}
    images = [image for image in train["images"] if image["id"] in used]
    return {"images": images, "annotations": chosen, "categories": train["categories"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path)
    parser.add_argument("--shots", type=int, default=5)
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--preset", choices=PRESETS, default="default")
    parser.add_argument("--cache", type=Path, help="4 MB a photo, or 9 with --preset accurate")
    args = parser.parse_args()
    train, runs = read_json(args.coco / "annotations/instances_train2017.json"), []
    truth = args.coco / "annotations/instances_val2017.json"
    photos = open_photos(truth, "evaluate", image_folder=args.coco / "val2017").read_all()
    for seed in range(args.draws):
        with tempfile.TemporaryDirectory() as folder, caching(args.cache):
            write_json(
                labels := Path(folder) / "examples.json", draw_examples(train, args.shots, seed)
            )
            taught = Recogniser.teach(
                labels, preset=args.preset, image_folder=args.coco / "train2017"
            )
            runs += measure(finder(taught, None), photos, taught.labels)
        print(json.dumps({"draw": seed} | runs[-1]), flush=True)
    print(
        json.dumps({ap: statistics.mean(run[ap] for run in runs) for ap in ("box_ap", "mask_ap")})
    )


if __name__ == "__main__":
    main()
