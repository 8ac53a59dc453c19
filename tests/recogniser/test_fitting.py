import numpy as np
import pytest
import torch
from scipy.stats import norm
from sklearn.linear_model import Ridge as ReferenceRidge
from sklearn.metrics import roc_auc_score
from torch.nn import functional as F

from adefs_d2.fewshot import familiarity as constants
from adefs_d2.fewshot.near_copies import group_alike
from adefs_d2.recogniser.examples import Example, ExampleSet
from adefs_d2.recogniser.fitting import PENALTY, fit_head, leave_one_out_scores
from adefs_d2.recogniser.overview import leave_one_out

WIDTH = 128
UNRELATED = {"pooled": torch.zeros(WIDTH), "summaries": torch.zeros(WIDTH)}


def clusters(counts, noise, seed=0):
    """The classes' centres are the same for every seed."""
    centres = torch.randn(30, WIDTH, generator=torch.Generator().manual_seed(99))
    classes = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    jitter = torch.randn(len(classes), WIDTH, generator=torch.Generator().manual_seed(seed))
    return centres[classes] + noise * jitter, classes


def example_set(pooled, classes, summaries=None, whole=False, photos=None):
    box, photos = None if whole else (0, 0, 9, 9), photos or range(len(classes))
    items = [
        Example(str(n), "", box, str(p)) for n, p in zip(classes.tolist(), photos, strict=True)
    ]
    summaries = pooled[:, :0] if summaries is None else summaries
    return ExampleSet.of(items, {"pooled": pooled, "summaries": summaries})


def answers(vectors, classes, queries, unrelated=UNRELATED, **options):
    return fit_head(example_set(vectors, classes, **options), unrelated)(queries, queries[:, :0])


@pytest.mark.parametrize("counts", [[2, 2], [5, 1, 3, 9], [40, 50]])
def test_closed_form_equals_refits_with_scikit_learn(counts):
    vectors, classes = clusters(counts, noise=2)
    units, targets = F.normalize(vectors - vectors.mean(dim=0)), F.one_hot(classes).numpy()
    scores, units = leave_one_out_scores(units, classes), units.double().numpy()
    for row in np.flatnonzero(np.array(counts)[classes] > 1):
        rest = np.arange(len(classes)) != row
        left = np.bincount(classes[rest])
        refit = ReferenceRidge(alpha=PENALTY).fit(
            units[rest], targets[rest], sample_weight=left.mean() / left[classes[rest]]
        )
        np.testing.assert_allclose(scores[row], refit.predict(units[[row]])[0], atol=1e-4)


def test_the_left_out_estimate_is_near_the_accuracy_on_new_data():
    (vectors, classes), (queries, truth) = clusters([20] * 15, 4), clusters([100] * 15, 4, seed=1)
    accuracy = (answers(vectors, classes, queries)[0].argmax(dim=1) == truth).float().mean()
    trial = leave_one_out(example_set(vectors, classes), UNRELATED, "pooled")
    assert 0.3 < accuracy < 0.9
    assert (trial.tested, trial.accuracy) == (300, pytest.approx(accuracy, abs=0.07))


@pytest.mark.parametrize(
    ("noises", "mix"), [((0.5, 30), "pooled"), ((30, 0.5), "summary"), ((2, 2), "both")]
)
def test_the_informative_vectors_are_chosen(noises, mix):
    (pooled, classes), (summaries, _) = (clusters([8] * 5, n, i) for i, n in enumerate(noises))
    assert fit_head(example_set(pooled, classes, summaries), UNRELATED).mix == mix


@pytest.mark.parametrize(("whole", "mix"), [(True, "summary"), (False, "pooled")])
def test_one_example_a_class(whole, mix):
    vectors, classes = clusters([1] * 4, noise=1)
    examples = example_set(vectors, classes, vectors, whole)
    head = fit_head(examples, UNRELATED)
    assert head.mix == mix
    assert head(vectors, vectors)[0].argmax(dim=1).tolist() == [0, 1, 2, 3]
    assert leave_one_out(examples, UNRELATED, mix).accuracy is None


def test_one_example_of_one_class_follows_the_usual_distribution():
    (vectors, classes), (queries, _) = clusters([1], 1), clusters([20, 20], 1, seed=1)
    probabilities, familiarity = answers(vectors, classes, queries)
    cosines = F.cosine_similarity(queries, vectors)
    expected = norm.cdf(cosines, constants.USUAL_LIKENESS, constants.USUAL_SPREAD)
    np.testing.assert_allclose(familiarity, expected, atol=1e-5)
    assert probabilities.tolist() == [[1]] * 40


def test_familiarity_keeps_its_share_of_large_classes_and_rejects_strangers():
    vectors, classes = clusters([60] * 8 + [2] * 4, noise=1)
    queries, truth = clusters([200] * 20, noise=1, seed=1)
    familiarity = answers(vectors, classes, queries)[1]
    assert 0.002 < (familiarity[truth < 12] < 0.05).float().mean() < 0.08
    assert (familiarity[truth >= 12] < 0.05).float().mean() > 0.95
    assert roc_auc_score(truth < 12, familiarity) > 0.99


@pytest.mark.parametrize("counts", [[1], [1, 1, 1, 1], [4, 3, 1]])
def test_near_copies_change_no_answer(counts):
    (vectors, classes), (queries, _) = clusters(counts, 1), clusters([30] * 6, 1, seed=1)
    frames = torch.tensor([*range(len(classes)), *[0] * 19, *[len(classes) - 1] * 4])
    shake = 0.02 * torch.randn(len(frames), WIDTH, generator=torch.Generator().manual_seed(2))
    burst = vectors[frames] + shake, classes[frames]
    for once, often in zip(
        answers(vectors, classes, queries), answers(*burst, queries), strict=True
    ):
        torch.testing.assert_close(often, once, atol=0.05, rtol=0)
    trials = [
        leave_one_out(example_set(*x), UNRELATED, "pooled") for x in (burst, (vectors, classes))
    ]
    assert trials[0] == trials[1]


def test_a_drifting_clip_and_the_boxes_of_one_photo_do_not_narrow_their_class():
    (start, _), (queries, _) = clusters([1], 1), clusters([200], 1, seed=1)
    steps = torch.randn(20, WIDTH, generator=torch.Generator().manual_seed(2))
    classes = torch.zeros(20, dtype=torch.long)
    clip, one_photo = start + 0.3 * steps.cumsum(dim=0), start + 0.9 * steps
    assert F.cosine_similarity(clip[:1], clip[-1:]) < 0.8
    assert answers(clip, classes, queries)[1].min() > 0.05
    assert answers(one_photo, classes, queries, photos=["same"] * 20)[1].min() > 0.05
    assert answers(one_photo, classes, queries)[1].median() < 0.25  # as 20 photos, they would


def test_copies_join_within_a_class_and_chain_only_on_request():
    angles = torch.tensor([0, 0.3, 0.6, 0.9, 0])
    units, classes = torch.stack([angles.cos(), angles.sin()], dim=1), torch.tensor([0, 0, 0, 0, 1])
    assert group_alike(units, classes, 0.05, chain=True).tolist() == [0, 0, 0, 0, 1]
    assert len(group_alike(units, classes, 0.05, chain=False).unique()) > 2


@pytest.mark.parametrize("ways", [2, 4, 10])
def test_a_class_that_grows_takes_nothing_from_those_with_one_example(ways):
    vectors, classes = clusters([20] + [1] * (ways - 1), noise=1.6)
    queries, truth = clusters([300] * ways, noise=1.6, seed=1)

    def right(rows):
        probabilities, familiarity = answers(vectors[rows], classes[rows], queries)
        is_right = (probabilities.argmax(dim=1) == truth) & (familiarity >= 0.05)
        return is_right[truth == 0].float().mean(), is_right[truth > 0].float().mean()

    before, after = right(slice(19, None)), right(slice(None))
    assert after[0] >= before[0] - 0.02
    assert after[1] >= before[1] - 0.03


def test_a_trunk_that_finds_everything_alike_still_tells_one_class_from_strangers():
    (vectors, classes), (queries, truth) = clusters([5], 1), clusters([100] * 5, 1, seed=1)
    unrelated = {"pooled": F.normalize(clusters([1] * 30, 1, seed=3)[0][10:] + 6).mean(dim=0)}
    is_unknown = answers(vectors + 6, classes, queries + 6, unrelated)[1] < 0.05
    assert is_unknown[truth == 0].float().mean() < 0.08
    assert is_unknown[truth > 0].float().mean() > 0.9


@pytest.mark.parametrize("noise", [3.5, 5.0])
def test_probabilities_match_accuracy_on_new_data(noise):
    (vectors, classes), (queries, truth) = clusters([15] * 8, noise), clusters([300] * 8, noise, 1)
    confidence, guesses = answers(vectors, classes, queries)[0].max(dim=1)
    assert confidence.mean() == pytest.approx((guesses == truth).float().mean(), abs=0.1)


def test_identical_examples_give_finite_answers():
    vectors = torch.ones(4, WIDTH)
    probabilities, familiarity = answers(vectors, torch.tensor([0, 0, 1, 1]), vectors)
    assert torch.allclose(probabilities, torch.tensor(0.5), atol=1e-3)
    assert familiarity.isfinite().all()
