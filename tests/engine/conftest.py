from pathlib import Path

import pytest
import torch


@pytest.fixture(scope="session")
def weights_of():
    def read(folder, name="model_final.pth"):
        return torch.load(Path(folder) / name, weights_only=True)["model"]

    return read


@pytest.fixture(scope="session")
def assert_same_weights(weights_of):
    def check(first, second, name="model_final.pth"):
        torch.testing.assert_close(
            weights_of(first, name), weights_of(second, name), rtol=0, atol=0
        )

    return check


@pytest.fixture(scope="session")
def tiny_arguments(benchmark_folder):
    """The command line for the tiny config."""

    def make(output, *overrides):
        config = Path(__file__).parents[1] / "tiny.yaml"
        paths = ["DATASETS.ROOT", benchmark_folder, "OUTPUT_DIR", output, "MODEL.DEVICE", "cpu"]
        return ["--config-file", config, *paths, *overrides]

    return make
