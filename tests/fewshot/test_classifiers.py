import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils.class_weight import compute_sample_weight
from torch.nn import functional as F

from adefs_d2.common.errors import UserError
from adefs_d2.fewshot.classifiers import CLASSIFIERS, Classifier, register_classifier
from adefs_d2.fewshot.embeddings import Embeddings

FITTED, LEARNED = ["linear", "cosine", "prototype", "ridge"], ["protonet", "relation"]


@pytest.fixture(
    params=[([5] * 6, 60), ([1, 9, 3, 7], 60), ([12] * 5, 8)], ids=["even", "uneven", "narrow"]
)
def problem(request, clusters):
    """Support, labels and queries; then the first and last as every classifier prepares them."""
    sizes, width = request.param
    support, labels = clusters(sizes, width, noise=2)
    queries = clusters([10] * len(sizes), width, noise=2)[0]
    units = [F.normalize((rows - support.mean(dim=0)).double()) for rows in (support, queries)]
    return support, labels, queries, *units


@pytest.mark.parametrize("penalty", CLASSIFIERS["linear"].penalties)
def test_linear_is_scikit_learns_logistic_regression(penalty, problem):
    support, labels, queries, units, query_units = problem
    reference = LogisticRegression(C=1 / penalty, tol=1e-9, max_iter=5000).fit(units, labels)
    chances = CLASSIFIERS["linear"](penalty).fit(support, labels)(queries).softmax(dim=1)
    np.testing.assert_allclose(chances, reference.predict_proba(query_units), atol=0.01)


@pytest.mark.parametrize("penalty", CLASSIFIERS["ridge"].penalties)
def test_ridge_is_scikit_learns_with_balanced_classes(penalty, problem):
    support, labels, queries, units, query_units = problem
    weights = compute_sample_weight("balanced", labels)
    reference = Ridge(penalty).fit(units.numpy(), F.one_hot(labels).numpy(), weights)
    scores = CLASSIFIERS["ridge"](penalty).fit(support, labels)(queries)
    np.testing.assert_allclose(scores, reference.predict(query_units.numpy()), atol=1e-4)


def test_prototype_ranks_by_distance_to_the_class_mean(problem):
    support, labels, queries, units, query_units = problem
    means = torch.stack([units[labels == label].mean(dim=0) for label in labels.unique()])
    expected = (1 - torch.cdist(query_units, means) ** 2) / 2
    scores = CLASSIFIERS["prototype"]().fit(support, labels)(queries)
    np.testing.assert_allclose(scores, expected, atol=1e-5)


def test_cosine_starts_at_the_class_means_and_improves_on_them(problem):
    support, labels, _, units, _ = problem
    means = torch.stack([units[labels == label].mean(dim=0) for label in labels.unique()])
    held, free = (CLASSIFIERS["cosine"](penalty).fit(support, labels) for penalty in (1e5, 0.1))
    np.testing.assert_allclose(held.weight, 10 * F.normalize(means), atol=0.01)
    np.testing.assert_allclose(free.weight.norm(dim=1), 10, rtol=0.01)
    assert F.cross_entropy(free(support), labels) < F.cross_entropy(held(support), labels)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("own_support", [False, True])
@pytest.mark.parametrize("name", FITTED)
def test_products_give_the_plain_fit_whether_shared_or_not(name, own_support, count, clusters):
    features, labels = clusters([100] * 6, noise=2)  # more rows than one block of products
    support = features + 0.3 * torch.randn_like(features) if own_support else features
    embeddings = Embeddings(np.arange(600), features, support)
    draws = [torch.arange(start, 600, 10) for start in range(count)]
    classifier, labels = CLASSIFIERS[name](), labels[draws[0]]
    for rows, scores in zip(draws, classifier.score_draws(embeddings, draws, labels), strict=True):
        plain = classifier.fit(support[rows], labels)(features)
        torch.testing.assert_close(scores.softmax(1), plain.softmax(1), rtol=0, atol=5e-3)
    assert ("cross_products" in vars(embeddings)) == (count == 3)


@pytest.mark.parametrize("count", [1, 9])
@pytest.mark.parametrize("with_centre", [False, True])
def test_ridges_draws_are_scikit_learns(count, with_centre, clusters):
    features, labels = clusters([30] * 4, noise=2)
    rows = torch.arange(0, 120, 10)
    centre = features[rows].mean(dim=0)
    if with_centre:
        features[1] = centre + 1e-3 * features[1]
    units = F.normalize((features - centre).double()).numpy()
    reference = Ridge(1).fit(units[rows], F.one_hot(labels[rows]).numpy())
    embeddings = Embeddings(labels, features, features)
    for scores in CLASSIFIERS["ridge"]().score_draws(embeddings, [rows] * count, labels[rows]):
        np.testing.assert_allclose(scores, reference.predict(units), atol=2e-4)


def prepared(name, base, labels, steps=5):
    classifier = CLASSIFIERS[name]()
    if classifier.learns_from_base:
        classifier.learn(base, labels, steps, seed=0)
    return classifier


@pytest.mark.parametrize("name", FITTED + LEARNED)
def test_scores_depend_on_no_other_query_nor_on_the_supports_order(name, clusters):
    classifier = prepared(name, *clusters([10] * 5, seed=1))
    (support, labels), queries = clusters([1, 4, 2]), clusters([4] * 3)[0]
    scorer = classifier.fit(support, labels)
    one_by_one = torch.cat([scorer(query[None]) for query in queries])
    torch.testing.assert_close(scorer(queries), one_by_one, rtol=1e-4, atol=1e-4)
    reordered = classifier.fit(support.flip(0), labels.flip(0))(queries)
    torch.testing.assert_close(reordered.softmax(1), one_by_one.softmax(1), rtol=0, atol=5e-3)


@pytest.mark.parametrize("name", LEARNED)
def test_metric_networks_learn_which_features_matter(name, clusters):
    """Eight features tell the class; 40 louder ones are noise. No tested class is a base class."""
    features, labels = clusters([20] * 70, width=8, noise=0.2)
    noise = 2 * torch.randn(len(labels), 40, generator=torch.manual_seed(0))
    features, is_base = torch.cat([features, noise], dim=1), labels >= 10
    is_support = ~is_base & (torch.arange(len(labels)) % 20 < 5)
    is_query = ~is_base & ~is_support

    def accuracy(name, steps):
        classifier = prepared(name, features[is_base], labels[is_base], steps)
        scores = classifier.fit(features[is_support], labels[is_support])(features[is_query])
        return (scores.argmax(dim=1) == labels[is_query]).float().mean()

    assert accuracy(name, 120) > max(accuracy(name, 1), accuracy("prototype", 0)) + 0.15


@pytest.mark.parametrize("kind", ["zero", "equal", "nearly equal", "duplicates", "huge", "tiny"])
@pytest.mark.parametrize("name", FITTED)
def test_degenerate_features_give_finite_scores(name, kind, clusters):
    features, labels = clusters([20] * 3, width=500)
    features = {
        "zero": features * 0,
        "equal": features[:1].repeat(60, 1),
        "nearly equal": features[:1] + 1e-4 * features,
        "duplicates": features[::20].repeat_interleave(20, dim=0),
        "huge": features * 1e6,
        "tiny": features * 1e-8,
    }[kind]
    rows, embeddings = torch.arange(0, 60, 2), Embeddings(np.arange(60), features, features)
    (scores,) = CLASSIFIERS[name]().score_draws(embeddings, [rows], labels[rows])
    assert scores.isfinite().all()
    if kind not in ("zero", "equal"):
        assert torch.equal(scores.argmax(dim=1), labels)


def test_a_name_cannot_be_taken_twice():
    with pytest.raises(UserError, match="'ridge' is taken"):
        register_classifier("ridge")(type("Mine", (Classifier,), {}))


@pytest.mark.parametrize("name", ["linear", "cosine", "prototype", "ridge"])
@pytest.mark.parametrize("scale", [1e-25, 1e-9, 1e9, 1e18, 1e36])
def test_features_of_any_size_give_the_same_guesses(name, scale, clusters):
    features, labels = clusters([6] * 4)
    draws, support_labels = [torch.arange(24).view(4, 6)[:, :2].flatten()] * 3, labels[::3]

    def guesses(rows):
        scores = CLASSIFIERS[name]().score_draws(
            Embeddings(labels, rows, rows), draws, support_labels
        )
        return next(scores).argmax(dim=1).tolist()

    assert guesses(scale * features) == guesses(features) == labels.tolist()


@pytest.mark.parametrize("name", ["linear", "cosine", "prototype", "ridge"])
def test_support_rows_that_coincide_among_huge_features_give_finite_scores(name, clusters):
    features, labels = clusters([6] * 4)
    rows = torch.arange(0, 24, 6)
    features = 1e10 * features
    features[rows] = features[0] * (1 + 1e-7 * torch.arange(4)[:, None])
    embeddings = Embeddings(labels, features, features)
    assert (
        next(CLASSIFIERS[name]().score_draws(embeddings, [rows] * 3, labels[rows])).isfinite().all()
    )
