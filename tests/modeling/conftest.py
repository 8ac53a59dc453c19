import pytest
import torch

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.data.batch import collate
from adefs_d2.data.datasets import RegionDataset
from adefs_d2.data.label_space import make_label_space
from adefs_d2.modeling import RegionClassifier


@pytest.fixture(scope="session")
def benchmark(benchmark_folder):
    return Benchmark(benchmark_folder)


@pytest.fixture(scope="session")
def label_space(benchmark):
    return make_label_space(benchmark, benchmark.regions_in("base_train"))


@pytest.fixture(scope="session")
def make_model(tiny_config, label_space):
    """An untrained tiny model from KEY, VALUE pairs. Its weights depend on `seed` alone."""

    def make(*overrides, labels=label_space, seed=0):
        torch.manual_seed(seed)
        return RegionClassifier(tiny_config(*overrides), labels)

    return make


@pytest.fixture(scope="session")
def base_train(benchmark, label_space):
    return RegionDataset(benchmark, benchmark.regions_in("base_train"), label_space.class_ids)


@pytest.fixture(scope="session")
def make_batch(benchmark):
    """A training batch for the model, of these items of base-train."""

    def make(model, indices=range(4)):
        by_region = model.train_mapper.framing.by_region
        dataset = RegionDataset(
            benchmark, benchmark.regions_in("base_train"), one_region_each=by_region
        )
        mapper = model.mapper(training=True, targets=model.target_makers())
        items = [view for index in indices for view in mapper(dataset[index], seed=index)]
        return collate(items, model.size_divisibility)

    return make
