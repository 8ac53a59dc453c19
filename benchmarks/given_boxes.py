"""Compares `predict` with a plain script, on boxes of three real tasks with five examples a class.

The script takes the same trunk's class token of each tight crop, and fits scikit-learn's logistic
regression. The test boxes, and their cache, are those of `unknown_objects`.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

from adefs_d2 import Recogniser
from adefs_d2.data.views import to_tensor
from adefs_d2.sources import open_photos
from benchmarks.finding.cache import cached
from benchmarks.unknown_objects import PLAN, TASKS, embedded, objects_by_class


def example_file(name, data):
    return data / "finding/tasks" / TASKS[name] / "examples.json"


def asked_objects(name, args):
    """Images with one segment each."""
    return [image for objects in objects_by_class(name, args) for image in objects[: PLAN[name][0]]]


def class_names(images):
    return np.array([segment.name for image in images for segment in image.segments])


@torch.no_grad()
def class_tokens(model, images):
    crops = []
    for image in images:
        for x, y, width, height in (segment.box for segment in image.segments):
            crop = image.read().crop((x, y, x + width, y + height))
            crops.append(to_tensor(crop.resize((224, 224), Image.Resampling.BICUBIC)))
    batches = torch.stack(crops).split(8)
    return torch.cat([model.maps_and_summaries(batch.float())[1] for batch in batches])


def accuracies(name, args):
    labels, asked = example_file(name, args.data), asked_objects(name, args)
    recogniser = Recogniser.teach(labels, preset="predict-only", image_folder=args.data)
    data, model = embedded(name, args, recogniser.encoder), recogniser.encoder.model
    vectors = (data.tensors[key][data.originals < 0] for key in ("pooled", "summaries"))
    ours = np.array(recogniser.labels)[recogniser.head(*vectors)[0].argmax(dim=1)]

    examples = open_photos(labels, "teach", image_folder=args.data).read_all()
    taught, tokens = cached(
        args.cache / f"{name} crops.pt", lambda: [class_tokens(model, x) for x in (examples, asked)]
    )
    plain = LogisticRegression(max_iter=1000).fit(taught, class_names(examples)).predict(tokens)
    return len(asked), *(100 * np.mean(said == class_names(asked)) for said in (ours, plain))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real samples")
    parser.add_argument("--cache", type=Path, required=True, help="a folder for the vectors")
    args = parser.parse_args()
    print("| Task | Boxes | `predict` | Plain script |")
    for name in TASKS:
        print("| {} | {} | {:.1f} | {:.1f} |".format(name, *accuracies(name, args)))


if __name__ == "__main__":
    main()
