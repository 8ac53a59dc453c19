import pytest
import torch

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.data.label_space import make_label_space
from adefs_d2.modeling import RegionClassifier


@pytest.fixture(scope="session")
def benchmark(benchmark_folder):
    return Benchmark(benchmark_folder)


@pytest.fixture(scope="session")
def make_model(tiny_config, benchmark):
    """A config from KEY, VALUE pairs, and its untrained model, which depends on `seed` alone."""
    labels = make_label_space(benchmark, benchmark.regions_in("base_train"))

    def make(*overrides, seed=0):
        torch.manual_seed(seed)
        return (cfg := tiny_config(*overrides)), RegionClassifier(cfg, labels)

    return make


@pytest.fixture(scope="session")
def clusters():
    """Features, far from the origin as a trunk's are, and labels for classes of these sizes."""

    def make(sizes, width=40, noise=1.0, seed=0):
        random = torch.Generator().manual_seed(seed)
        labels = torch.repeat_interleave(torch.tensor(sizes))
        centres = 3 + torch.randn(len(sizes), width, generator=random)
        return centres[labels] + noise * torch.randn(len(labels), width, generator=random), labels

    return make
