"""Evaluates a checkpoint, and writes `fewshot.json` and the fine-tuned model."""

import hashlib
import itertools
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm

from adefs_d2 import __version__
from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.common.errors import UserError, some_of
from adefs_d2.common.files import read_json, write_json
from adefs_d2.config import config_from_settings, settings_of
from adefs_d2.data.datasets import open_benchmark
from adefs_d2.engine.checkpoints import Provenance, load_model, read_checkpoint, save_checkpoint
from adefs_d2.engine.run_folder import FINAL
from adefs_d2.engine.validation import validate
from adefs_d2.fewshot.classifiers.span import LinearScorer
from adefs_d2.fewshot.evaluation import FewShotEvaluation, Row
from adefs_d2.fewshot.results_table import format_results
from adefs_d2.modeling.supervision.attributes import Attributes

RESULTS, FINETUNED = "fewshot.json", "model_fewshot.pth"
RESULTS_VERSION, ATTRIBUTE_EXAMPLES = 1, 8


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
    model, provenance = load_model(cfg)
    provenance.check_unseen(benchmark, cfg.MODEL.WEIGHTS)
    if (
        model.roi_heads.target_makers()
        and model.labels.attribute_names != benchmark.attribute_names
    ):
        raise UserError(f"{cfg.MODEL.WEIGHTS} has other attributes than DATASETS.ROOT.")
    evaluation = FewShotEvaluation(model, benchmark)
    splits = cfg.FEWSHOT.SPLITS
    rows = [row for split in splits for row in evaluation.rows(split, cfg.EPISODES.TEST_COUNT)]
    if not rows:
        raise UserError(
            f"{' and '.join(splits)} of {benchmark.folder} have no two classes with more regions "
            f"than FEWSHOT.SHOTS {cfg.FEWSHOT.SHOTS}. Build with other thresholds, or lower the shots."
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
        "base_val": _stored_validation(cfg, benchmark),
        "results": rows,
        "support_draws": evaluation.saved_draws,
        "predicted_attributes": _predicted_attributes(evaluation, last_split),
    }
    finetuned = _finetuned_classifier(evaluation, rows)
    if comm.is_main_process():
        _write(Path(cfg.OUTPUT_DIR), results, evaluation, provenance, finetuned)
    return results


def _checksum(weights: str) -> str | None:
    return hashlib.sha256(Path(weights).read_bytes()).hexdigest() if weights else None


def _stored_validation(cfg: CfgNode, benchmark: Benchmark) -> dict[str, float]:
    """Training measured base-val when it saved the weights; that is too slow to repeat."""
    content = read_checkpoint(cfg.MODEL.WEIGHTS).content if cfg.MODEL.WEIGHTS else {}
    return content.get("base_val", {}) if content.get("benchmark") == benchmark.fingerprint else {}


@torch.no_grad()
def _predicted_attributes(evaluation: FewShotEvaluation, split: str) -> list[Row]:
    """The likeliest attributes of the largest region of a few novel classes (Figure 5)."""
    head, benchmark = evaluation.model.all_sources.get("attributes"), evaluation.benchmark
    if not isinstance(head, Attributes):
        return []
    embeddings, names = evaluation.embeddings(split), evaluation.model.labels.attribute_names
    annotations = [benchmark.annotations[region] for region in embeddings.regions]
    by_area = np.argsort([item.area for item in annotations], kind="stable").tolist()
    largest = {annotations[row].category_id: row for row in by_area}
    examples = []
    for _, row in sorted(largest.items())[:: -(-len(largest) // ATTRIBUTE_EXAMPLES)]:
        chances, best = head.linear(embeddings.query[row]).sigmoid().topk(min(6, len(names)))
        guesses = {
            names[n]: round(p, 3) for n, p in zip(best.tolist(), chances.tolist(), strict=True)
        }
        examples.append({"region_id": annotations[row].id, "attributes": guesses})
    return examples


def _finetuned_classifier(evaluation: FewShotEvaluation, rows: list[Row]) -> dict[str, Any] | None:
    """The first linear classifier, fitted on the first draw of the last split at the most shots."""
    fitted = [row for row in rows if row["protocol"] == "paper"]
    if not fitted:
        return None
    split = fitted[-1]["split"]
    shots = max(row["shots"] for row in fitted if row["split"] == split)
    draws, embeddings = evaluation.draws(split, shots), evaluation.embeddings(split)
    labels = torch.from_numpy(draws.support_labels).to(embeddings.query.device)
    classes = [evaluation.benchmark.categories[index] for index in draws.categories]
    for name in evaluation.settings.CLASSIFIERS:
        scorer = evaluation.classifier(name, shots).fit(
            embeddings.support[draws.support[0]], labels
        )
        if isinstance(scorer, LinearScorer):
            return {
                "classifier": name,
                "class_ids": [item.id for item in classes],
                "class_names": [item.name for item in classes],
                "support_region_ids": draws.region_ids[draws.support[0]].tolist(),
                "state": scorer.cpu().state_dict(),
            }
    return None


def _write(
    folder: Path,
    results: dict[str, Any],
    evaluation: FewShotEvaluation,
    provenance: Provenance,
    finetuned: dict[str, Any] | None,
) -> None:
    print(format_results(results))
    path = folder / RESULTS
    if path.exists() and read_json(path) != results:
        numbers = (n for n in itertools.count(1) if not (folder / f"fewshot.{n}.json").exists())
        number = next(numbers)
        write_json(folder / f"fewshot.{number}.json", read_json(path))
        if (folder / FINETUNED).exists():
            (folder / f"model_fewshot.{number}.pth").hardlink_to(folder / FINETUNED)
        print(f"The earlier results are kept as {folder / f'fewshot.{number}.json'}")
    if finetuned:
        save_checkpoint(
            folder / FINETUNED, evaluation.model, provenance, novel_classifier=finetuned
        )
    write_json(path, results)
    print(f"Wrote {some_of([path, *[folder / FINETUNED] * bool(finetuned)], separator=' and ')}")
