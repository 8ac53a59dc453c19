import pytest

from adefs_d2.benchmark.folder import Benchmark


@pytest.fixture(scope="session")
def benchmark(benchmark_folder):
    return Benchmark(benchmark_folder)
