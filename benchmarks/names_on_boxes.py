"""What a second encoder and the classes' names add to `predict`, on four real tasks.

The boxes are those of `given_boxes`. With five examples a class, each task has one set of examples;
with one, each trial draws it from those five. Spoiled names are drawn anew in every trial.
"""

import argparse
from collections import defaultdict
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

from adefs_d2.recogniser.examples import ExampleSet
from adefs_d2.recogniser.fitting import fit_head
from adefs_d2.recogniser.lessons import read_lesson
from adefs_d2.recogniser.predictions import UNKNOWN_BELOW
from adefs_d2.recogniser.teaching import load_encoder, mean_of_unrelated
from benchmarks.finding.cache import cached
from benchmarks.given_boxes import asked_objects, class_names, example_file
from benchmarks.names import MEANINGLESS, name_vectors, namings
from benchmarks.paired import paired_cells
from benchmarks.unknown_objects import TASKS, objects_by_class

TRIALS, CUB_ASKED = 20, 6


def read_task(name, args, encoder):
    """The examples, the asked objects' vectors, and their classes."""
    if name == "CUB":
        folders = sorted((args.data / "CUB_200_2011/images").iterdir())
        given = {folder.name: sorted(folder.iterdir())[:5] for folder in folders}
        asked = [image for own in objects_by_class(name, args) for image in own[:CUB_ASKED]]
    else:
        given, asked = example_file(name, args.data), asked_objects(name, args)
    lesson = read_lesson(given, ExampleSet([], {}, []), None, 0, image_folder=args.data)
    taught, vectors = cached(
        args.cache / f"{name} with SigLIP.pt",
        lambda: [encoder().embed(images) for images in (lesson.images, asked)],
    )
    return ExampleSet.of(lesson.items, taught), vectors, class_names(asked)


def one_of_each(examples, rng):
    rows = [rng.choice(np.flatnonzero(examples.classes == n)) for n in range(len(examples.labels))]
    return examples.only({row: examples.items[row] for row in rows})


def top1_by_variant(examples, asked, truth, unrelated, names, shots):
    figures, rng = defaultdict(list), np.random.default_rng(0)
    for _ in range(TRIALS):
        own = one_of_each(examples, rng) if shots == 1 else examples
        trunk_only = {key: own.tensors[key] for key in ("pooled", "summaries")}
        default = fit_head(ExampleSet(own.items, trunk_only, own.labels), unrelated)
        chances = {"Default": default(asked["pooled"], asked["summaries"])[0]}
        for variant, vectors in {"`--preset accurate`": None, **namings(*names, rng)}.items():
            chances[variant] = fit_head(own, unrelated, vectors)(*asked.values())[0]
        for variant, rows in chances.items():
            figures[variant].append(100 * np.mean(np.array(own.labels)[rows.argmax(1)] == truth))
    return figures


def without_examples(examples, asked, truth, unrelated, true):
    """Each class in turn has only its name. An object that is called unknown is wrong."""
    figures = []
    for number, label in enumerate(examples.labels):
        rest = examples.only({n: e for n, e in enumerate(examples.items) if e.label != label})
        names = torch.cat([true[:number], true[number + 1 :], true[number, None]])
        is_right = []
        for vectors in (names[:-1], names):
            chances, familiarity = fit_head(rest, unrelated, vectors)(*asked.values())
            said = np.array([*rest.labels, label])[chances.argmax(dim=1)]
            is_right.append((said == truth) & (familiarity >= UNKNOWN_BELOW).numpy())
        before, after = is_right
        is_own = truth == label
        figures.append([after[is_own].mean(), before[~is_own].mean(), after[~is_own].mean()])
    return 100 * np.mean(figures, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real samples")
    parser.add_argument("--cache", type=Path, required=True, help="a folder for the vectors")
    args = parser.parse_args()
    encoder = cache(partial(load_encoder, None, None, with_siglip=True))
    tasks = {name: read_task(name, args, encoder) for name in [*TASKS, "CUB"]}
    unrelated, meaningless = mean_of_unrelated(load_encoder(None, None)), name_vectors(MEANINGLESS)
    true = {name: name_vectors(task[0].labels) for name, task in tasks.items()}
    for shots in (1, 5):
        print(f"\n| {shots} a class | {' | '.join(f'{name} | Difference' for name in tasks)} |")
        columns = [
            top1_by_variant(*task, unrelated, (true[name], meaningless), shots)
            for name, task in tasks.items()
        ]
        for variant in columns[0]:
            cells = [paired_cells(own[variant], own["Default"]) for own in columns]
            print(f"| {variant} | {' | '.join(cells)} |")
    print("\n| Task | The class without examples | The others, without it | With it |")
    for name, task in tasks.items():
        figures = without_examples(*task, unrelated, true[name])
        print("| {} | {:.1f} | {:.1f} | {:.1f} |".format(name, *figures))


if __name__ == "__main__":
    main()
