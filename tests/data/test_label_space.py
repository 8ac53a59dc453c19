import numpy as np
import pytest

from adefs_d2.common.errors import UserError
from adefs_d2.data.label_space import make_label_space, training_regions


@pytest.mark.parametrize(("key", "column"), [("CLASS_SHARE", "category"), ("IMAGE_SHARE", "image")])
def test_a_share_keeps_whole_classes_or_images(key, column, benchmark, tiny_config):
    def kept(share, seed=0):
        cfg = tiny_config(f"DATASETS.{key}", share, "DATASETS.SHARE_SEED", seed)
        return training_regions(benchmark, cfg)

    everything, values = benchmark.regions_in("base_train"), benchmark.regions[column]
    assert np.array_equal(kept(1.0), everything)
    half = kept(0.5)
    assert len(set(values[half])) == np.ceil(len(set(values[everything])) / 2)
    assert np.array_equal(half, everything[np.isin(values[everything], values[half])])
    assert set(kept(0.25)) < set(half) == set(kept(0.5)) != set(kept(0.5, seed=1))
    with pytest.raises(UserError, match="no base-train regions"):
        kept(0.0)


def test_the_heads_know_only_the_classes_that_train(benchmark, tiny_config):
    regions = training_regions(benchmark, tiny_config("DATASETS.CLASS_SHARE", 0.5))
    labels = make_label_space(benchmark, regions)
    assert labels.class_ids == sorted({benchmark.annotations[n].category_id for n in regions})
    assert len(labels.class_ids) == len(labels.class_concepts) == len(labels.class_parts) == 7


def test_parts_come_from_base_train_regions(benchmark):
    regions = benchmark.regions_in("base_train")
    labels = make_label_space(benchmark, regions)
    annotations = [benchmark.annotations[region] for region in regions]
    assert any(labels.class_parts)
    assert labels.class_parts == [
        sorted({part for item in annotations if item.category_id == key for part in item.parts})
        for key in labels.class_ids
    ]


def test_a_limit_for_each_class(benchmark, tiny_config):
    regions = training_regions(benchmark, tiny_config("DATASETS.MAX_PER_CLASS", 30))
    categories = benchmark.regions["category"]
    sizes = np.bincount(categories[benchmark.regions_in("base_train")])
    assert np.array_equal(np.bincount(categories[np.unique(regions)]), np.minimum(sizes, 30))
