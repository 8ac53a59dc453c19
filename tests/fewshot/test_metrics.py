import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, top_k_accuracy_score

from adefs_d2.evaluation.metrics import accuracies, mean_and_interval, summarise_trials, top_hits


def test_accuracies_are_scikit_learns():
    rng = np.random.default_rng(0)
    labels, scores = rng.geometric(0.3, 300).clip(max=9) - 1, rng.random((300, 9))
    hits = top_hits(torch.from_numpy(scores), torch.from_numpy(labels)).numpy()
    balanced = 1 / np.bincount(labels)[labels]
    expected = [
        top_k_accuracy_score(labels, scores, k=1),
        top_k_accuracy_score(labels, scores, k=5),
        balanced_accuracy_score(labels, scores.argmax(axis=1)),
        top_k_accuracy_score(labels, scores, k=5, sample_weight=balanced),
    ]
    assert accuracies(hits, labels) == pytest.approx(100 * np.array(expected))


def test_a_class_without_queries_does_not_count():
    hits = np.array([[True, False], [False, True], [False, False], [True, False]])
    assert accuracies(hits, np.array([0, 0, 0, 5])) == pytest.approx([50, 75, 200 / 3, 250 / 3])


def test_the_interval_is_students():
    values = [61.0, 58.5, 64.0, 60.0, 57.0]
    mean, half = mean_and_interval(values)
    expected = stats.ttest_1samp(values, 0).confidence_interval(0.95)
    assert (mean - half, mean + half) == pytest.approx(tuple(expected))


def test_a_trial_without_queries_keeps_its_place_but_does_not_count():
    row = summarise_trials(np.array([accuracies(np.empty((0, 5)), np.empty(0)), [1, 2, 3, 4]]))
    assert (row["trials"], row["top1"], row["top1_ci95"]) == (1, 1, None)
    assert row["top1_by_trial"] == [None, 1]
