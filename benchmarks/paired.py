"""Trains and evaluates variants of a config, and compares them on identical support draws."""

import contextlib
import io
import tempfile
from collections.abc import Sequence

import numpy as np

from adefs_d2.common.errors import UserError
from adefs_d2.config import load_config
from adefs_d2.engine.curriculum import train
from adefs_d2.engine.evaluate import finetune_and_evaluate
from adefs_d2.evaluation.metrics import mean_and_interval

EVALUATION = [
    *("FEWSHOT.HOOK", False, "FEWSHOT.SPLITS", "novel_test", "FEWSHOT.TRIALS", 20),
    *("FEWSHOT.SHOTS", 5, "FEWSHOT.CLASSIFIERS", "ridge", "FEWSHOT.TUNE", False),
]


def trials(config: str, overrides: list[object]) -> dict[str, np.ndarray]:
    """Each protocol's 5-shot ridge top-1, draw by draw."""
    with tempfile.TemporaryDirectory() as output, contextlib.redirect_stdout(io.StringIO()):
        settings = ["OUTPUT_DIR", output, *EVALUATION, *overrides]
        cfg = load_config(config, settings)
        if cfg.MODEL.ROI_HEADS.POOLING == "mask" or not cfg.MODEL.BACKBONE.FROZEN:
            train(cfg)
            cfg = load_config(config, [*settings, "MODEL.WEIGHTS", f"{output}/model_final.pth"])
        rows = finetune_and_evaluate(cfg).results
    return {row.protocol: np.array(row.top1_by_trial, float) for row in rows}


def paired_cells(values: Sequence[float], reference: Sequence[float]) -> str:
    """Two cells of a table: the mean, and the mean difference, each with its 95% interval."""
    own = np.array(values, float)
    figures = *mean_and_interval(own), *mean_and_interval(own - np.array(reference, float))
    return "{:.1f} ±{:.1f} | {:+.1f} ±{:.1f}".format(*figures)


def print_comparison(config: str, benchmark: str, variants: dict[str, list[object]]) -> None:
    """A Markdown table, with each variant's differences from the first."""
    print(
        "| Variant | Paper protocol | Difference | Disjoint | Difference |\n|---|---|---|---|---|"
    )
    reference: dict[str, np.ndarray] = {}
    for name, overrides in variants.items():
        try:
            results = trials(config, ["DATASETS.ROOT", benchmark, *overrides])
        except UserError as error:
            print(f"| {name} | {error} |")
            continue
        reference = reference or results
        cells = [paired_cells(values, reference[protocol]) for protocol, values in results.items()]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
