import pytest
import torch

from adefs_d2 import UserError
from adefs_d2.config import config_from_settings, machine
from adefs_d2.recogniser import finder_config


@pytest.fixture
def unusable_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(machine.shutil, "which", lambda name: f"/usr/bin/{name}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    machine._warn_of_unusable_gpu.cache_clear()


def test_a_gpu_that_torch_cannot_use_is_announced_once(unusable_gpu, caplog):
    assert [config_from_settings({}).MODEL.DEVICE for _ in range(2)] == ["cpu", "cpu"]
    assert caplog.text.count("RUNNING ON THE CPU") == 1


def test_a_finders_config_announces_it_too(unusable_gpu, caplog):
    assert finder_config("birds.safetensors").MODEL.DEVICE == "cpu"
    assert "RUNNING ON THE CPU" in caplog.text


def test_choosing_the_cpu_is_quiet(unusable_gpu, caplog, monkeypatch):
    config_from_settings({"MODEL.DEVICE": "cpu"})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    config_from_settings({})
    assert not caplog.text


def test_an_old_torch_is_refused(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.10.0+cu128")
    assert config_from_settings({})
    monkeypatch.setattr(torch, "__version__", "2.6.0+cu124")
    with pytest.raises(UserError, match=r"torch 2\.7 or later, but 2\.6\.0"):
        config_from_settings({})
