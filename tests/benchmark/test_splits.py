import math
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from adefs_d2.benchmark.splits import choose_training_regions, split_by_counts

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)


@seeded
@given(st.dictionaries(st.integers(0, 3148), st.integers(0, 12)), st.integers(0, 99), st.data())
def test_each_class_falls_in_the_one_split_that_its_count_allows(counts, seed, data):
    novel = {key for key, count in counts.items() if 3 <= count < 9}
    novel_val = data.draw(st.integers(0, len(novel)))
    splits = split_by_counts(counts, 9, 3, novel_val, seed)
    assert {key for key in splits if splits[key] == "base"} == {k for k in counts if counts[k] >= 9}
    assert {key for key in splits if splits[key] != "base"} == novel
    assert Counter(splits.values())["novel_val"] == novel_val
    assert split_by_counts(dict(reversed(counts.items())), 9, 3, novel_val, seed) == splits


def test_293_novel_classes_divide_as_in_the_paper_and_by_the_seed():
    counts = dict.fromkeys(range(293), 15)
    first, second = (split_by_counts(counts, 100, 15, None, seed) for seed in (0, 1))
    assert Counter(first.values()) == {"novel_val": 100, "novel_test": 193}
    assert first != second


@seeded
@given(st.integers(1, 500), st.integers(0, 99))
def test_five_sixths_of_a_base_class_train(count, seed):
    trains = choose_training_regions(count, 7, seed)
    assert (len(trains), trains.sum()) == (count, math.ceil(5 * count / 6))
