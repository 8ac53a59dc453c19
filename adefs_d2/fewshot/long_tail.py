"""The all-classes protocol of the paper's Table 4: one classifier for base and novel classes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.common.seeds import generator
from adefs_d2.evaluation.metrics import accuracies, summarise_trials, top_hits
from adefs_d2.fewshot.draws import Draws
from adefs_d2.fewshot.embeddings import Embeddings
from adefs_d2.modeling.query_head import LinearScorer, unit

BATCH_SIZE, MAX_TRIALS = 256, 3
LEARNING_RATE = 8.0  # with hundreds of classes the loss is flat, and less does not converge


def evaluate_all_classes(
    benchmark: Benchmark,
    subsets: Mapping[str, Embeddings],
    draws: Mapping[str, Draws],
    steps: int,
    seed: int,
) -> tuple[list[int], dict[str, Any]]:
    """Train on base-train and the novel supports; test on base-val and the novel queries.

    Returns the positions of the classes that took part, and the figures.
    """
    features = torch.cat([subset.query for subset in subsets.values()])
    regions = np.concatenate([subset.regions for subset in subsets.values()])
    categories = benchmark.regions["category"][regions]
    supports = [subsets[split].regions[item.support[:MAX_TRIALS]] for split, item in draws.items()]
    trials = []
    for trial, support in enumerate(np.hstack(supports)):
        trains = np.isin(regions, np.concatenate([subsets["base_train"].regions, support]))
        classes = np.unique(categories[trains])
        labels = torch.from_numpy(np.searchsorted(classes, categories)).to(features.device)
        tests = ~trains & np.isin(categories, classes)
        rng = generator(seed, "balanced", trial)
        scorer = fit_balanced(features[trains], labels[trains], steps, rng)
        hits = top_hits(scorer(features[tests]), labels[tests])
        trials.append(accuracies(hits.cpu().numpy(), labels[tests].cpu().numpy()))
    return classes.tolist(), summarise_trials(np.array(trials))


def fit_balanced(
    features: Tensor, labels: Tensor, steps: int, rng: np.random.Generator
) -> LinearScorer:
    """Logistic regression on batches that draw a class first, and then one of its examples."""
    chances = 1 / torch.bincount(labels)[labels].double()
    chances /= chances.sum()
    centre = chances.float() @ features
    units = unit(features - centre)
    weight = features.new_zeros(int(labels.max()) + 1, features.shape[1], requires_grad=True)
    bias = features.new_zeros(len(weight), requires_grad=True)
    optimiser = torch.optim.SGD([weight, bias], lr=LEARNING_RATE, momentum=0.9, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    with torch.enable_grad():
        for rows in rng.choice(len(labels), (steps, BATCH_SIZE), p=chances.cpu().numpy()):
            optimiser.zero_grad()
            F.cross_entropy(F.linear(units[rows], weight, bias), labels[rows]).backward()
            optimiser.step()
            schedule.step()
    return LinearScorer(centre, weight.detach(), bias.detach())
