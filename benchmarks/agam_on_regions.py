"""Does AGAM help on the RoI features of a frozen DINOv2-S? Prints a Markdown table.

AGAM and its control are trained once for each seed. All models meet the same novel-test episodes
and support draws. A gain is over the plain model: its mean over seeds with the paired 95% interval
over episodes or draws, then the least and the greatest seed's.

    python benchmarks/agam_on_regions.py BENCHMARK --output DIR
"""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from adefs_d2.config import load_config
from adefs_d2.engine.curriculum import train
from adefs_d2.engine.evaluate import finetune_and_evaluate
from adefs_d2.evaluation.metrics import mean_and_interval

# Two queries beside five shots keep the classes that have only seven regions.
TESTING = ["FEWSHOT.SPLITS", "novel_test", "EPISODES.QUERIES", 2]
COMPARED = {("episodes", "prototypical"), ("paper", "prototype")}


def measure(name: str, benchmark: Path, output: Path, seed: int) -> dict[tuple, list[float]]:
    """Top-1 of each trial, by (ways, shots, the key of the draws)."""
    config, folder = f"configs/agam/{name}.yaml", output / f"{name}_{seed}"
    settings = ["DATASETS.ROOT", benchmark, "OUTPUT_DIR", folder, "SEED", seed]
    if (cfg := load_config(config, [*settings, "FEWSHOT.HOOK", False])).MODEL.AGAM.ENABLED:
        train(cfg, resume=True)
        settings += ["MODEL.WEIGHTS", folder / "model_final.pth"]
    return {
        (row.ways, row.shots, row.draws): row.top1_by_trial
        for row in finetune_and_evaluate(load_config(config, settings + TESTING)).results
        if (row.protocol, row.classifier) in COMPARED
    }


def gain(differences: np.ndarray) -> str:
    """From (seeds, trials)."""
    mean, interval = mean_and_interval(differences.mean(axis=0))
    by_seed = differences.mean(axis=1)
    return f"{mean:+.1f} ±{interval:.1f} ({by_seed.min():+.1f} to {by_seed.max():+.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", type=Path)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    with redirect_stdout(sys.stderr):
        plain = measure("ade_dinov2_S_plain", args.benchmark, args.output, 0)
        trained = [
            [measure(name, args.benchmark, args.output, seed) for seed in range(args.seeds)]
            for name in ("ade_dinov2_S_no_attributes", "ade_dinov2_S")
        ]
    print("| Ways | Shots | Plain | Gain of the control | Gain of AGAM |\n|---|---|---|---|---|")
    for key, reference in sorted(plain.items()):
        gains = [gain(np.array([run[key] for run in runs]) - reference) for runs in trained]
        print(f"| {key[0]} | {key[1]} | {np.mean(reference):.1f} | {' | '.join(gains)} |")
    print("Pretrained weights. AGAM uses novel-class attributes.")


if __name__ == "__main__":
    main()
