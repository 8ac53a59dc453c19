"""Support draws, and the paper's, the disjoint and the all-classes protocols."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn import functional as F

from adefs_d2.config import config_from_settings
from adefs_d2.fewshot.all_ways import choose_penalty, evaluate_draws
from adefs_d2.fewshot.classifiers import CLASSIFIERS, Classifier
from adefs_d2.fewshot.draws import Draws, draw_supports
from adefs_d2.fewshot.embeddings import Embeddings
from adefs_d2.fewshot.long_tail import evaluate_all_classes, fit_balanced


def test_draws_are_seeded_nested_and_balanced(benchmark):
    regions = benchmark.regions_in("novel_test")
    draws = draw_supports(benchmark, regions, shots=5, trials=6, seed=0)
    support = draws.support.reshape(6, 12, 5)
    assert (draws.labels[support] == np.arange(12)[:, None]).all()
    assert {len(set(trial)) for trial in draws.support.tolist()} == {60}
    assert len({frozenset(trial) for trial in draws.support.tolist()}) == 6
    assert np.array_equal(draw_supports(benchmark, regions, 1, 3, 0).support, support[:3, :, 0])
    assert draw_supports(benchmark, regions, 5, 6, seed=0).key == draws.key
    assert draw_supports(benchmark, regions, 5, 6, seed=1).key != draws.key


def worked_case(images):
    """Rows 0 and 4 are the support. Rows 3 and 6 look like the other class; row 7 is left out."""
    features = torch.tensor([1.0, 2, 3, -4, -1, -2, 5, 6])[:, None]
    labels = np.array([0, 0, 0, 0, 1, 1, 1, -1])
    draws = Draws([0, 1], [70, 80], labels, np.array(images), np.array([[0, 4]]), np.arange(10, 18))
    return Embeddings(np.arange(8), features, features), draws


def test_both_protocols_on_a_worked_case():
    # Row 1 shares a photograph with its own class's support, and row 5 with the other class's.
    rows = evaluate_draws(CLASSIFIERS["prototype"](), *worked_case([0, 0, 1, 2, 3, 0, 4, 3]))
    assert rows["paper"]["top1"] == pytest.approx(100 * 3 / 5)
    assert rows["paper"]["top1_per_class"] == pytest.approx(100 * (2 / 3 + 1 / 2) / 2)
    assert rows["disjoint"]["top1"] == rows["disjoint"]["top1_per_class"] == 50
    assert rows["paper"]["confusions"] == [
        {"class_id": 80, "guessed_class_id": 70, "share": 50, "region_ids": [16]},
        {"class_id": 70, "guessed_class_id": 80, "share": 33.33, "region_ids": [13]},
    ]


def test_one_photograph_leaves_no_disjoint_row():
    assert list(evaluate_draws(CLASSIFIERS["prototype"](), *worked_case([0] * 8))) == ["paper"]


def test_the_best_penalty_is_chosen():
    class Signed(Classifier):
        penalties = (-1.0, 1.0, -2.0)

        def fit(self, support, labels):
            return lambda queries: self.penalty * queries @ support.T

    assert choose_penalty(Signed, *worked_case(range(8))) == 1


def test_balanced_training_reaches_its_optimum_in_the_default_steps(clusters):
    sizes = [12] * 189 + [5] * 293  # as many classes as the paper has
    features, labels = clusters(sizes, width=32)
    steps = config_from_settings({}).FEWSHOT.LEARNING_STEPS
    scorer = fit_balanced(features, labels, steps, np.random.default_rng(0))
    units = F.normalize(features - scorer.centre).double()
    reference = LogisticRegression(C=1e4 / len(labels), class_weight="balanced", tol=1e-5)
    reference.fit(units, labels)
    queries = clusters([2] * 482, width=32)[0]
    expected = reference.predict(F.normalize(queries - scorer.centre))
    assert (scorer(queries).argmax(dim=1).numpy() == expected).mean() > 0.9
    assert scorer.weight.norm() == pytest.approx(np.linalg.norm(reference.coef_), rel=0.05)


def test_all_classes_tests_on_base_val_and_the_novel_queries(benchmark):
    """Features name the class, but base-val's name the wrong one."""
    categories = torch.from_numpy(benchmark.regions["category"].astype(np.int64))
    subsets = {}
    for name in ("base_train", "base_val", "novel_val", "novel_test"):
        regions = benchmark.regions_in(name)
        features = F.one_hot((categories[regions] + (name == "base_val")) % 32, 32).float()
        subsets[name] = Embeddings(regions, features, features)
    splits = ("novel_val", "novel_test")
    draws = {name: draw_supports(benchmark, subsets[name].regions, 5, 2, 0) for name in splits}
    classes, figures = evaluate_all_classes(benchmark, subsets, draws, steps=20, seed=0)
    queries = sum(len(subsets[name].regions) for name in splits) - 18 * 5
    assert (len(classes), figures["trials"]) == (32, 2)
    base_val = len(subsets["base_val"].regions)
    assert figures["top1"] == pytest.approx(100 * queries / (queries + base_val))
    assert figures["top1_per_class"] == pytest.approx(100 * 18 / 32)
