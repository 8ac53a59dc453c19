"""The CUDA paths. `make gpu-check` runs them on a GPU, and CI on a simulated device."""

import sys
from pathlib import Path

import pytest
import torch


@pytest.fixture(autouse=True)
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("no GPU is in use: see `make gpu-check`")


@pytest.fixture(scope="session")
def simulator():
    """The module of the simulated device, or None on a real one."""
    return sys.modules.get("simcuda")


@pytest.fixture(scope="session")
def benchmark_folder(make_small_benchmark):
    return make_small_benchmark(images=30, base_min=5, novel_min=3)


@pytest.fixture(scope="session")
def gpu_config(benchmark_folder, tmp_path_factory):
    """A tiny config on the GPU, from KEY, VALUE pairs."""
    from adefs_d2.config import load_config

    def make(*overrides):
        paths = ("DATASETS.ROOT", benchmark_folder, "OUTPUT_DIR", tmp_path_factory.mktemp("run"))
        small = (
            "SOLVER.MAX_ITER",
            2,
            "DATASETS.MAX_PER_CLASS",
            3,
            "FEWSHOT.SHOTS",
            1,
            "FEWSHOT.TRIALS",
            2,
        )
        tiny = Path(__file__).parents[1] / "tiny.yaml"
        return load_config(tiny, [*paths, *small, "MODEL.DEVICE", "cuda", *overrides])

    return make
