import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge as ReferenceRidge
from sklearn.metrics import roc_auc_score
from torch.nn import functional as F

from adefs_d2.fewshot.classifiers.ridge import Ridge
from adefs_d2.recogniser.examples import Example, ExampleSet
from adefs_d2.recogniser.fitting import fit_head, leave_one_out_scores, left_out_guesses


def clusters(counts, noise, seed=0, width=64):
    """The classes' centres are the same for every seed."""
    centres = torch.randn(30, width, generator=torch.Generator().manual_seed(99))
    classes = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    jitter = torch.randn(len(classes), width, generator=torch.Generator().manual_seed(seed))
    return centres[classes] + noise * jitter, classes


def example_set(pooled, summaries, classes, whole=False):
    return ExampleSet([Example(str(n), "", "", whole) for n in classes.tolist()], pooled, summaries)


@pytest.mark.parametrize("counts", [[2, 2], [5, 1, 3, 9], [40, 50]])
def test_closed_form_equals_refits_with_scikit_learn(counts):
    vectors, classes = clusters(counts, noise=2)
    scores = leave_one_out_scores(vectors, classes)
    units = F.normalize(vectors - vectors.mean(dim=0)).double().numpy()
    targets = F.one_hot(classes).numpy()
    for row in np.flatnonzero(np.array(counts)[classes] > 1):
        rest = np.arange(len(classes)) != row
        left = np.bincount(classes[rest])
        refit = ReferenceRidge(alpha=1).fit(
            units[rest], targets[rest], sample_weight=left.mean() / left[classes[rest]]
        )
        np.testing.assert_allclose(scores[row], refit.predict(units[[row]])[0], atol=1e-4)


def test_guesses_agree_with_refits_that_also_move_the_centre():
    vectors, classes = clusters([2, 3, 4, 5, 6] * 3, noise=2.5)
    vectors, rows = F.normalize(vectors), torch.arange(len(classes))
    guesses = left_out_guesses(example_set(vectors, vectors, classes), "pooled")
    refits = torch.cat(
        [
            Ridge().fit(vectors[rows != n], classes[rows != n])(vectors[n, None]).argmax(1)
            for n in rows
        ]
    )
    assert 0.2 < (refits == classes).float().mean() < 0.9
    assert (guesses == refits).float().mean() > 0.95


@pytest.mark.parametrize(
    ("noises", "mix"), [((0.5, 30), "pooled"), ((30, 0.5), "summary"), ((2, 2), "both")]
)
def test_the_informative_vectors_are_chosen(noises, mix):
    (pooled, classes), (summaries, _) = (clusters([8] * 5, n, i) for i, n in enumerate(noises))
    assert fit_head(example_set(pooled, summaries, classes)).mix == mix


@pytest.mark.parametrize(("whole", "mix"), [(True, "summary"), (False, "pooled")])
def test_one_example_a_class(whole, mix):
    vectors, classes = clusters([1] * 4, noise=1)
    examples = example_set(vectors, vectors, classes, whole)
    head = fit_head(examples)
    assert head.mix == mix
    assert head(vectors, vectors)[0].argmax(dim=1).tolist() == [0, 1, 2, 3]
    assert left_out_guesses(examples, mix).tolist() == [-1] * 4


def test_familiarity_keeps_its_share_of_small_and_large_classes_and_rejects_strangers():
    vectors, classes = clusters([30] * 4 + [2] * 4, noise=1)
    head = fit_head(example_set(vectors, vectors[:, :0], classes))
    queries, truth = clusters([300] * 16, noise=1, seed=1)
    familiarity = head(queries, queries[:, :0])[1]
    assert (familiarity[truth < 4] < 0.05).float().mean() == pytest.approx(0.05, abs=0.04)
    assert (familiarity[(truth >= 4) & (truth < 8)] < 0.05).float().mean() < 0.25
    assert roc_auc_score(truth < 8, familiarity) > 0.99


@pytest.mark.parametrize("noise", [2.5, 4.0])
def test_probabilities_match_accuracy_on_new_data(noise):
    vectors, classes = clusters([15] * 8, noise)
    head = fit_head(example_set(vectors, vectors[:, :0], classes))
    queries, truth = clusters([300] * 8, noise, seed=1)
    confidence, guesses = head(queries, queries[:, :0])[0].max(dim=1)
    assert confidence.mean() == pytest.approx((guesses == truth).float().mean(), abs=0.08)


def test_identical_examples_give_finite_answers():
    vectors = torch.ones(4, 8)
    head = fit_head(example_set(vectors, vectors, torch.tensor([0, 0, 1, 1])))
    probabilities, familiarity = head(vectors, vectors)
    assert torch.allclose(probabilities, torch.tensor(0.5), atol=1e-3)
    assert familiarity.isfinite().all()
