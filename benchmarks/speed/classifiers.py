"""Few-shot fitting against scikit-learn, and episodes against a loop."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.preprocessing import normalize

from adefs_d2.data.samplers import Episodes
from adefs_d2.fewshot.classifiers import CLASSIFIERS
from adefs_d2.fewshot.embeddings import Embeddings
from adefs_d2.fewshot.episodes import score_episodes
from adefs_d2.modeling.metric_heads import PrototypicalHead
from benchmarks.speed.harness import Work, compare, report_ratio

WAYS, SHOTS, QUERIES, FEATURES, DRAWS = 193, 5, 6200, 4608, 20  # the default of FEWSHOT.TRIALS
SLOW_DRAWS = 5  # scikit-learn shares nothing between draws, so its time is in proportion
EPISODES = 10_000


def _features(rows: int, size: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Non-negative and correlated, as a ResNet's are, with classes that overlap."""
    rng, labels = np.random.default_rng(0), np.arange(rows) % classes
    latent = 0.5 * rng.standard_normal((classes, 256))[labels] + rng.standard_normal((rows, 256))
    mixing = rng.standard_normal((256, size)) / np.sqrt(np.arange(1, 257))[:, None]
    return np.maximum(latent @ mixing, 0).astype(np.float32), labels


def _all_ways(name: str, ours: bool) -> Work:
    features, labels = _features(WAYS * SHOTS + QUERIES, FEATURES, WAYS)
    rng, support_labels = np.random.default_rng(1), np.repeat(np.arange(WAYS), SHOTS)
    members = [np.flatnonzero(labels == label) for label in range(WAYS)]
    draws = [
        np.concatenate([rng.choice(m, SHOTS, replace=False) for m in members]) for _ in range(DRAWS)
    ]
    classifier = CLASSIFIERS[name]()

    def with_ours() -> np.ndarray:
        rows = torch.from_numpy(features)
        embeddings, chosen = Embeddings(labels, rows, rows), list(map(torch.from_numpy, draws))
        scores = classifier.score_draws(embeddings, chosen, torch.from_numpy(support_labels))
        return np.array([item.numpy().argmax(axis=1) for item in scores])[:SLOW_DRAWS]

    def with_scikit_learn() -> np.ndarray:
        model = RidgeClassifier(alpha=classifier.penalty)
        if name == "linear":
            model = LogisticRegression(C=1 / classifier.penalty, tol=1e-5, max_iter=200)
        guesses = []
        for rows in draws[:SLOW_DRAWS]:
            units = normalize(features - features[rows].mean(axis=0), copy=False)
            guesses.append(model.fit(units[rows], support_labels).predict(units))
        return np.array(guesses)

    return with_ours if ours else with_scikit_learn


def run_classifiers(scratch: Path) -> None:
    for name in ("ridge", "linear"):
        theirs, ours = compare(
            {
                f"scikit-learn, {name}, {SLOW_DRAWS} draws": partial(_all_ways, name, False),
                f"ours, {name}, {DRAWS} draws": partial(_all_ways, name, True),
            },
            rounds=1,
            warm_up=0,
        ).values()
        theirs.seconds *= DRAWS / SLOW_DRAWS
        report_ratio(f"{name}, {DRAWS} draws", theirs, ours)
        print(f"  => {100 * np.equal(theirs.answer, ours.answer).mean():.2f}% of predictions agree")


def _episodes(size: int, shots: int, ours: bool) -> Work:
    """CUB's test split: 50 classes of 59 images."""
    values, labels = _features(2950, size, 50)
    features = torch.from_numpy(values)
    episodes = Episodes(labels, 5, shots + 15, "").draw(EPISODES, np.random.default_rng(0))
    truth = torch.arange(5).repeat_interleave(15)

    def batched() -> float:
        embeddings = Embeddings(labels, features, features)
        return score_episodes(PrototypicalHead(), embeddings, episodes, shots)[:, 0].mean()

    def looped() -> float:
        right = 0
        for rows in torch.from_numpy(episodes):
            prototypes = features[rows[:, :shots]].mean(dim=1)
            distances = torch.cdist(features[rows[:, shots:].flatten()], prototypes)
            right += int((distances.argmin(dim=1) == truth).sum())
        return 100 * right / (EPISODES * len(truth))

    return batched if ours else looped


def run_episodes(scratch: Path) -> None:
    for trunk, size, shots in (("Conv-4", 1600, 1), ("Conv-4", 1600, 5), ("ResNet-12", 12800, 5)):
        loop, ours = compare(
            {
                f"loop, {trunk} features, {shots}-shot": partial(_episodes, size, shots, False),
                "ours": partial(_episodes, size, shots, True),
            },
            rounds=3,
        ).values()
        report_ratio(f"episodes (accuracy {loop.answer:.3f} and {ours.answer:.3f})", loop, ours)
