from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from adefs_d2.common.errors import UserError
from adefs_d2.data.samplers import Episodes, shuffled_batches

SIZES = np.random.default_rng(0).integers(100, 400, (203, 2))


@pytest.mark.parametrize("group", [False, True])
def test_each_epoch_has_every_image_in_a_new_order(group):
    sampler = shuffled_batches(SIZES, 8, seed=0, group=group)
    first, second = np.array([sampler(step) for step in range(52)]).reshape(2, -1)
    assert set(first) == set(second) == set(range(203))
    assert not np.array_equal(first, second)


def test_a_batch_depends_on_the_seed_and_the_step_alone():
    used, fresh, other = (shuffled_batches(SIZES, 8, seed, group=True) for seed in (0, 0, 1))
    history = [used(step).tolist() for step in range(60)]
    assert [fresh(step).tolist() for step in (59, 3, 30)] == [history[n] for n in (59, 3, 30)]
    assert other(3).tolist() != history[3]


def test_grouping_puts_like_shapes_together():
    def spread(group):
        batches = map(shuffled_batches(SIZES, 8, 0, group), range(26))
        return np.mean([np.log(SIZES[batch, 1] / SIZES[batch, 0]).std() for batch in batches])

    assert spread(True) < spread(False) / 4


def test_a_dataset_smaller_than_a_batch_repeats():
    assert Counter(shuffled_batches(SIZES[:2], 8, 0, True)(5).tolist()) == {0: 4, 1: 4}


def test_episodes_are_valid_and_uniform():
    labels = np.random.default_rng(0).permutation(np.repeat([3, 5, 7, 9], [4, 2, 4, 4]))
    source = Episodes(labels, ways=2, examples=3, what="here")
    episodes = source.draw(4000, np.random.default_rng(0))
    assert source.left_out.tolist() == [5]
    assert (labels[episodes] == labels[episodes[:, :, :1]]).all()
    assert (labels[episodes[:, 0, 0]] != labels[episodes[:, 1, 0]]).all()
    orders = Counter(map(tuple, episodes[:, 0].tolist()))
    assert len(orders) == 3 * (4 * 3 * 2) and all(len(set(order)) == 3 for order in orders)
    assert chisquare(list(orders.values())).pvalue > 0.001


def test_too_few_classes_are_refused():
    with pytest.raises(UserError, match="3 classes with 2 regions each, but novel_val has 2"):
        Episodes(np.array([0, 0, 1, 1, 2]), ways=3, examples=2, what="novel_val")
