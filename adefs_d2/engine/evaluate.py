"""Evaluates a checkpoint, and writes `fewshot.json` and the fine-tuned model."""

import itertools
from pathlib import Path
from typing import Any

import msgspec
from detectron2.config import CfgNode
from detectron2.utils import comm

from adefs_d2 import __version__
from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.common.errors import UserError, some_of
from adefs_d2.common.files import read_json, sha256, write_json
from adefs_d2.config import config_from_settings, settings_of
from adefs_d2.data.datasets import open_benchmark
from adefs_d2.engine.checkpoints import Checkpoint, read_checkpoint, save_checkpoint
from adefs_d2.engine.provenance import Provenance
from adefs_d2.engine.run_folder import FINAL
from adefs_d2.engine.validation import validate
from adefs_d2.engine.weights import check_evaluable, load_model
from adefs_d2.evaluation.results import RESULTS, RESULTS_VERSION, FewShotResults
from adefs_d2.evaluation.results_text import format_results
from adefs_d2.fewshot.attribute_examples import predicted_attributes
from adefs_d2.fewshot.evaluation import FewShotEvaluation
from adefs_d2.fewshot.finetuned import finetuned_classifier

FINETUNED = "model_fewshot.pth"


def validate_checkpoint(cfg: CfgNode, *, resume: bool = False) -> dict[str, float]:
    """Print the base-val metrics of MODEL.WEIGHTS or, with `resume`, of the run in OUTPUT_DIR."""
    if resume:
        weights = str(Path(cfg.OUTPUT_DIR) / FINAL)
        cfg = config_from_settings(settings_of(cfg) | {"MODEL.WEIGHTS": weights})
    benchmark = open_benchmark(cfg)
    figures = validate(load_model(cfg)[0], benchmark)
    if not figures:
        raise UserError(f"{benchmark.folder} has no base-val regions that this model classifies.")
    if comm.is_main_process():
        print("\n".join(f"base_val/{name}: {value:.2f}" for name, value in figures.items()))
    return figures


def finetune_and_evaluate(cfg: CfgNode, benchmark: Benchmark | None = None) -> dict[str, Any]:
    benchmark = benchmark or open_benchmark(cfg)
    checkpoint = read_checkpoint(cfg.MODEL.WEIGHTS) if cfg.MODEL.WEIGHTS else None
    model, provenance = load_model(cfg, checkpoint)
    check_evaluable(model, provenance, benchmark)
    evaluation = FewShotEvaluation(model, benchmark)
    splits = cfg.FEWSHOT.SPLITS
    rows = [row for split in splits for row in evaluation.rows(split, cfg.EPISODES.TEST_COUNT)]
    if not rows:
        raise UserError(
            f"{' and '.join(splits)} of {benchmark.folder} have no two classes with more regions "
            f"than FEWSHOT.SHOTS {cfg.FEWSHOT.SHOTS}. Lower them, or build another split."
        )
    last_split = rows[-1]["split"]
    if cfg.FEWSHOT.ALL_CLASSES:
        rows.append(evaluation.all_classes_row())
    results = {
        "format_version": RESULTS_VERSION,
        "adefs_version": __version__,
        "benchmark": {
            "folder": str(benchmark.folder.resolve()),
            "fingerprint": benchmark.fingerprint,
            "dataset": benchmark.info.dataset,
            "generated": benchmark.info.dataset == "generated",
            "box_crop": benchmark.info.box_crop,
        },
        "weights_sha256": _checksum(cfg.MODEL.WEIGHTS),
        "pretrained": provenance.pretrained,
        "settings": settings_of(model.cfg),
        "base_val": _stored_validation(checkpoint, benchmark),
        "results": rows,
        "support_draws": evaluation.saved_draws,
        "predicted_attributes": predicted_attributes(evaluation, last_split),
    }
    finetuned = finetuned_classifier(evaluation, rows)
    if comm.is_main_process():
        _write(Path(cfg.OUTPUT_DIR), results, evaluation, provenance, finetuned)
    return results


def _checksum(weights: str) -> str | None:
    return sha256(Path(weights).read_bytes()) if weights else None


def _stored_validation(checkpoint: Checkpoint | None, benchmark: Benchmark) -> dict[str, float]:
    """Training measured base-val when it saved the weights; that is too slow to repeat."""
    content = checkpoint.content if checkpoint else {}
    return content.get("base_val", {}) if content.get("benchmark") == benchmark.fingerprint else {}


def _write(
    folder: Path,
    results: dict[str, Any],
    evaluation: FewShotEvaluation,
    provenance: Provenance,
    finetuned: dict[str, Any] | None,
) -> None:
    print(format_results(msgspec.convert(results, FewShotResults)))
    path = folder / RESULTS
    if path.exists() and (earlier := read_json(path)) != results:
        numbers = (n for n in itertools.count(1) if not (folder / f"fewshot.{n}.json").exists())
        number = next(numbers)
        write_json(folder / f"fewshot.{number}.json", earlier)
        if (folder / FINETUNED).exists():
            (folder / f"model_fewshot.{number}.pth").hardlink_to(folder / FINETUNED)
        print(f"The earlier results are kept as {folder / f'fewshot.{number}.json'}")
    if finetuned:
        save_checkpoint(
            folder / FINETUNED, evaluation.model, provenance, novel_classifier=finetuned
        )
    write_json(path, results)
    print(f"Wrote {some_of([path, *[folder / FINETUNED] * bool(finetuned)], separator=' and ')}")
