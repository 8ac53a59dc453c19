"""The classifier that is saved with the fine-tuned model."""

from typing import Any

import torch

from adefs_d2.data.catalog import classes_of
from adefs_d2.evaluation.results import ResultRow
from adefs_d2.fewshot.classifiers import CLASSIFIERS
from adefs_d2.fewshot.evaluation import FewShotEvaluation
from adefs_d2.fewshot.familiarity import Likenesses, fit_familiarity
from adefs_d2.modeling.query_head import LinearScorer


def finetuned_classifier(
    evaluation: FewShotEvaluation, rows: list[ResultRow]
) -> dict[str, Any] | None:
    """The first linear classifier, fitted on the first draw of the last split at the most shots."""
    fitted = [row for row in rows if row.protocol == "paper"]
    if not fitted:
        return None
    split = fitted[-1].split
    shots = max(row.shots for row in fitted if row.split == split)
    draws, embeddings = evaluation.draws(split, shots), evaluation.embeddings(split)
    labels = torch.from_numpy(draws.support_labels).to(embeddings.query.device)
    classes = [evaluation.benchmark.categories[index] for index in draws.categories]
    of_split = classes_of(evaluation.benchmark, split)
    support = draws.support[0]
    for name in evaluation.settings.CLASSIFIERS:
        if CLASSIFIERS[name].uses_encoders:  # a checkpoint does not hold them
            continue
        scorer = evaluation.classifier(name, shots).fit(embeddings.support[support], labels)
        if isinstance(scorer, LinearScorer):
            # Left out, the examples stand for queries, so they are embedded as queries are.
            likenesses = Likenesses.of(embeddings.query[support].cpu(), labels.cpu())
            photos = evaluation.benchmark.regions["image"][embeddings.regions[support]]
            weight, bias = fit_familiarity(likenesses, torch.tensor(photos.tolist()))
            return {
                "classifier": name,
                "class_ids": draws.class_ids,
                "class_names": [item.name for item in classes],
                "split_names": [item.name for item in of_split],
                "places": [of_split.index(item) for item in classes],
                "support_region_ids": draws.region_ids[support].tolist(),
                "state": scorer.cpu().state_dict(),
                "familiarity": {"weight": weight, "bias": bias},
            }
    return None
