"""What the attribute head says about novel objects."""

import numpy as np
import torch

from adefs_d2.evaluation.results import PredictedAttributes
from adefs_d2.fewshot.evaluation import FewShotEvaluation
from adefs_d2.modeling.supervision.attributes import Attributes

ATTRIBUTE_EXAMPLES = 8


@torch.no_grad()
def predicted_attributes(evaluation: FewShotEvaluation, split: str) -> list[PredictedAttributes]:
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
        examples.append(PredictedAttributes(annotations[row].id, guesses))
    return examples
