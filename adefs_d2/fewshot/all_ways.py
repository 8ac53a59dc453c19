"""The paper's protocol: every class of a split at once, and all other regions as queries."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from adefs_d2.evaluation.metrics import accuracies, summarise_trials
from adefs_d2.fewshot.classifiers import Classifier
from adefs_d2.fewshot.draws import Draws
from adefs_d2.fewshot.embeddings import Embeddings

PROTOCOLS = ("paper", "disjoint")
SELECTION_TRIALS, CONFUSIONS_KEPT = 5, 10


def evaluate_draws(
    classifier: Classifier, embeddings: Embeddings, draws: Draws
) -> dict[str, dict[str, Any]]:
    """The figures for each protocol that leaves any query."""
    device, ways = embeddings.query.device, len(draws.categories)
    supports = list(torch.from_numpy(draws.support).to(device))
    labels = torch.from_numpy(draws.support_labels).to(device)
    trials: dict[str, list[list[float]]] = {protocol: [] for protocol in PROTOCOLS}
    guesses = np.full((len(supports), len(draws.labels)), -1)
    for trial, scores in enumerate(classifier.score_draws(embeddings, supports, labels)):
        best = scores.topk(min(5, ways), dim=1).indices.cpu().numpy()
        hits = best == draws.labels[:, None]
        for protocol, figures in trials.items():
            queries = draws.queries(trial, protocol)
            figures.append(accuracies(hits[queries], draws.labels[queries]))
            guesses[trial, queries] = best[queries, 0]
    rows = {
        protocol: summarise_trials(np.array(figures))
        for protocol, figures in trials.items()
        if not np.isnan(figures).all()
    }
    rows["paper"]["confusions"] = _confusions(guesses, draws)
    return rows


def _confusions(guesses: np.ndarray, draws: Draws) -> list[dict[str, Any]]:
    """The pairs of classes with the largest share of the first's queries called the second."""
    ways, asked = len(draws.categories), guesses >= 0
    truth = np.broadcast_to(draws.labels, guesses.shape)
    counts = np.bincount(truth[asked] * ways + guesses[asked], minlength=ways**2).reshape(ways, -1)
    shares = counts / counts.sum(axis=1, keepdims=True)
    np.fill_diagonal(shares, 0)
    confusions = []
    for pair in np.argsort(-shares, axis=None, kind="stable")[:CONFUSIONS_KEPT].tolist():
        label, guess = divmod(pair, ways)
        if shares[label, guess]:
            times = (guesses == guess).sum(axis=0) * (draws.labels == label)
            worst = np.argsort(-times, kind="stable")[: min(3, int(np.count_nonzero(times)))]
            confusions.append(
                {
                    "class_id": draws.class_ids[label],
                    "guessed_class_id": draws.class_ids[guess],
                    "share": round(100 * float(shares[label, guess]), 2),
                    "region_ids": draws.region_ids[worst].tolist(),
                }
            )
    return confusions


def choose_penalty(kind: type[Classifier], embeddings: Embeddings, draws: Draws) -> float:
    """The best of the classifier's penalties. Give it novel-val, never novel-test."""
    few = replace(draws, support=draws.support[:SELECTION_TRIALS])
    return max(
        kind.penalties, key=lambda p: evaluate_draws(kind(p), embeddings, few)["paper"]["top1"]
    )
