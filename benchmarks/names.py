"""What the classes' names add on a benchmark, and what useless or misleading ones cost.

python -m benchmarks.names BENCHMARK_FOLDER CHECKPOINT [KEY VALUE ...]

The checkpoint is one of configs/pretrained/dinov2_S.yaml or dinov2_S_names.yaml.
"""

import argparse
from dataclasses import replace

import numpy as np
import torch

from adefs_d2.config import load_config
from adefs_d2.data.catalog import open_benchmark
from adefs_d2.engine.weights import check_evaluable, load_model
from adefs_d2.fewshot.all_ways import evaluate_draws
from adefs_d2.fewshot.classifiers import CLASSIFIERS
from adefs_d2.fewshot.classifiers.prior import embed_classes, phrases_of
from adefs_d2.fewshot.evaluation import FewShotEvaluation
from adefs_d2.modeling.encoders.siglip import SIGLIP_2
from benchmarks.paired import paired_cells

SPLIT, SHOTS = "novel_test", (1, 5)
MEANINGLESS = [
    *(f"class_{n}" for n in range(20)),
    *(f"type {letter}" for letter in "ABCDEFGHIJKLMNOP"),
    *(f"SKU-{4411 + 37 * n}" for n in range(16)),
]


def name_vectors(names):
    return embed_classes(SIGLIP_2, [phrases_of(name) for name in names])


def namings(true, meaningless, rng):
    """The classes' text vectors in each variant. Every call draws the spoiled ones anew."""
    count = len(true)
    useless = meaningless[rng.permutation(max(count, len(meaningless)))[:count] % len(meaningless)]
    is_spoiled = torch.from_numpy(rng.permutation(count) < count // 2)
    order = rng.permutation(count)
    return {
        "Names": true,
        "Meaningless names": useless,
        "Shuffled names": true[np.roll(order, 1)[order.argsort()]],  # no class keeps its own
        "Half of the names meaningless": torch.where(is_spoiled[:, None], useless, true),
    }


def top1_by_variant(evaluation, shots, meaningless):
    """Disjoint top-1, draw by draw."""
    embeddings, draws = evaluation.embeddings(SPLIT), evaluation.draws(SPLIT, shots)
    true = name_vectors(evaluation.benchmark.categories[n].name for n in draws.categories)
    rng = np.random.default_rng(0)

    def top1(classifier, inputs, supports):
        rows = evaluate_draws(CLASSIFIERS[classifier](), inputs, replace(draws, support=supports))
        return rows["disjoint"]["top1_by_trial"]

    figures = {
        "DINOv2-S, `ridge`": top1("ridge", embeddings, draws.support),
        "With SigLIP 2, no names": top1("joint_ridge", embeddings, draws.support),
    }
    for support in draws.support:
        for variant, names in namings(true, meaningless, rng).items():
            inputs = replace(
                embeddings, prior=embeddings.encoded[SIGLIP_2] @ names.T.to(evaluation.model.device)
            )
            figures.setdefault(variant, []).extend(top1("names_ridge", inputs, support[None]))
    inputs = evaluation.inputs(CLASSIFIERS["zero_shot"], SPLIT, draws)
    return figures | {"Names alone, on the same queries": top1("zero_shot", inputs, draws.support)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark")
    parser.add_argument("checkpoint")
    parser.add_argument("settings", nargs="*")
    args = parser.parse_args()
    paths = ["DATASETS.ROOT", args.benchmark, "MODEL.WEIGHTS", args.checkpoint]
    cfg = load_config("configs/pretrained/dinov2_S_names.yaml", [*paths, *args.settings])
    benchmark, (cfg, model, provenance) = open_benchmark(cfg), load_model(cfg)
    check_evaluable(model, provenance, benchmark, args.checkpoint)
    evaluation, meaningless = FewShotEvaluation(cfg, model, benchmark), name_vectors(MEANINGLESS)
    columns = [top1_by_variant(evaluation, shots, meaningless) for shots in SHOTS]

    print("| | 1 shot | Difference | 5 shots | Difference |\n|---|--:|--:|--:|--:|")
    for variant in columns[0]:
        cells = [paired_cells(own[variant], next(iter(own.values()))) for own in columns]
        print(f"| {variant} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
