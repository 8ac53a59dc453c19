"""Evaluates a checkpoint, and writes `fewshot.json` and the fine-tuned model."""

import itertools
from pathlib import Path
from typing import Any

import msgspec
from detectron2.config import CfgNode
from detectron2.utils import comm

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.common.errors import UserError
from adefs_d2.common.files import file_checksum, read_json, write_json
from adefs_d2.config import settings_of, with_settings
from adefs_d2.data.catalog import open_benchmark, open_validation_set
from adefs_d2.engine.checkpoints import Checkpoint, read_weights, save_checkpoint
from adefs_d2.engine.run_folder import FINAL
from adefs_d2.engine.validation import validate
from adefs_d2.engine.weights import check_evaluable, load_model
from adefs_d2.evaluation.results import RESULTS, BenchmarkFacts, FewShotResults
from adefs_d2.evaluation.results_text import format_results
from adefs_d2.fewshot.attribute_examples import predicted_attributes
from adefs_d2.fewshot.evaluation import FewShotEvaluation
from adefs_d2.fewshot.finding import find_novel_objects
from adefs_d2.fewshot.finetuned import finetuned_classifier

FINETUNED = "model_fewshot.pth"
TRAINING_KEYS = (
    "SEED",
    "SOLVER.",
    "SUPERVISION.",
    "DATASETS.CLASS_SHARE",
    "DATASETS.IMAGE_SHARE",
    "DATASETS.SHARE_SEED",
    "DATASETS.MAX_PER_CLASS",
)


def validate_checkpoint(cfg: CfgNode, *, resume: bool = False) -> dict[str, float]:
    """Print the base-val metrics of MODEL.WEIGHTS or, with `resume`, of the run in OUTPUT_DIR."""
    if resume:
        cfg = with_settings(cfg, {"MODEL.WEIGHTS": str(Path(cfg.OUTPUT_DIR) / FINAL)})
    if (benchmark := open_validation_set(cfg)) is None:
        raise UserError("DATASETS.TEST names no dataset to validate on.")
    weights = read_weights(cfg.MODEL.WEIGHTS) if cfg.MODEL.WEIGHTS else None
    if isinstance(weights, Checkpoint):
        _check_not_trained_on(weights, benchmark)
    cfg, model, _ = load_model(cfg, weights)
    if not (figures := validate(cfg, model, benchmark)):
        raise UserError(f"{benchmark.folder} has no base-val regions that this model classifies.")
    if comm.is_main_process():
        print("\n".join(f"base_val/{name}: {value:.2f}" for name, value in figures.items()))
    return figures


def _check_not_trained_on(checkpoint: Checkpoint, benchmark: Benchmark) -> None:
    advice = (
        "Validate on the benchmark folder that it was trained on, or one built with its --seed."
    )
    total = len(benchmark.regions_in("base_val"))
    if seen := total - len(checkpoint.provenance.unseen_validation(benchmark)):
        raise UserError(
            f"{checkpoint.path} was trained on {seen} of the {total} base-val regions of "
            f"{benchmark.folder}. {advice}"
        )
    is_other_build = (
        checkpoint.labels.dataset == benchmark.info.dataset
        and checkpoint.content.get("benchmark", benchmark.fingerprint) != benchmark.fingerprint
    )
    if is_other_build and not checkpoint.provenance.trained_regions:
        raise UserError(
            f"{checkpoint.path} was trained on another build than {benchmark.folder}, and does not "
            f"record on which regions. {advice}"
        )


def finetune_and_evaluate(cfg: CfgNode, benchmark: Benchmark | None = None) -> FewShotResults:
    """All that `adefs fewshot` does: it prints the results, and writes them to OUTPUT_DIR."""
    benchmark = benchmark or open_benchmark(cfg)
    weights = read_weights(cfg.MODEL.WEIGHTS) if cfg.MODEL.WEIGHTS else None
    cfg, model, provenance = load_model(cfg, weights)
    check_evaluable(model, provenance, benchmark, cfg.MODEL.WEIGHTS)
    evaluation = FewShotEvaluation(cfg, model, benchmark)
    splits = cfg.FEWSHOT.SPLITS
    rows = [row for split in splits for row in evaluation.rows(split, cfg.EPISODES.TEST_COUNT)]
    if not rows:
        raise UserError(
            f"{' and '.join(splits)} of {benchmark.folder} have no two classes with more regions "
            f"than FEWSHOT.SHOTS {cfg.FEWSHOT.SHOTS}. Lower them, or build another split."
        )
    last_split, info = rows[-1].split, benchmark.info
    if cfg.FEWSHOT.ALL_CLASSES:
        rows.append(evaluation.all_classes_row())
    results = FewShotResults(
        benchmark=BenchmarkFacts(
            folder=str(benchmark.folder.resolve()),
            fingerprint=benchmark.fingerprint,
            dataset=info.dataset,
            generated=info.dataset == "generated",
            box_crop=info.box_crop,
        ),
        weights_sha256=file_checksum(weights.path) if weights else None,
        pretrained=provenance.pretrained,
        settings=settings_of(cfg) | _training_settings(weights),
        base_val=_stored_validation(weights, benchmark) if isinstance(weights, Checkpoint) else {},
        results=rows,
        support_draws=evaluation.saved_draws,
        predicted_attributes=predicted_attributes(evaluation, last_split),
        notes=evaluation.notes,
    )
    finetuned = finetuned_classifier(evaluation, rows)
    if comm.is_main_process():
        if finetuned and model.proposal_generator:
            results.finding = find_novel_objects(model, finetuned, benchmark, last_split)
            if not results.finding:
                results.notes.append(f"No AP: every image of {last_split} gave an example.")
        folder = Path(cfg.OUTPUT_DIR)
        print(format_results(results))
        _keep_earlier_results(folder, results)
        if finetuned:
            save_checkpoint(folder / FINETUNED, cfg, model, provenance, novel_classifier=finetuned)
        results.write(folder / RESULTS)
        print(f"Wrote {folder / RESULTS}" + f" and {folder / FINETUNED}" * bool(finetuned))
    return results


def _training_settings(weights: object) -> dict[str, Any]:
    """How the weights were trained, which the config that evaluates them need not repeat."""
    stored = weights.settings if isinstance(weights, Checkpoint) else {}
    return {
        key: value
        for key, value in stored.items()
        # A stage of a curriculum does not know that it is one.
        if key.startswith(TRAINING_KEYS) and key != "SUPERVISION.CURRICULUM"
    }


def _stored_validation(checkpoint: Checkpoint, benchmark: Benchmark) -> dict[str, float]:
    """Training measured base-val when it saved the weights; that is too slow to repeat."""
    content = checkpoint.content
    return content.get("base_val", {}) if content.get("benchmark") == benchmark.fingerprint else {}


def _keep_earlier_results(folder: Path, results: FewShotResults) -> None:
    path = folder / RESULTS
    if path.exists() and (earlier := read_json(path)) != msgspec.to_builtins(results):
        number = next(n for n in itertools.count(1) if not (folder / f"fewshot.{n}.json").exists())
        write_json(folder / f"fewshot.{number}.json", earlier)
        if (folder / FINETUNED).exists():
            (folder / f"model_fewshot.{number}.pth").hardlink_to(folder / FINETUNED)
        print(f"The earlier results are kept as {folder / f'fewshot.{number}.json'}")
