"""Compiled networks against the torch modules that they were traced from."""

import copy
import os
import subprocess
import sys

import pytest
import torch

from adefs_d2.common import runtime
from adefs_d2.common.errors import UserError
from adefs_d2.modeling import frozen
from adefs_d2.modeling.encoders import load_encoders
from adefs_d2.modeling.trunks.timm_trunk import TimmTrunk


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setattr(frozen, "LEAST_WEIGHTS", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "adefs" / "compiled"


def make(name="test_vit", seed=0):
    torch.manual_seed(seed)
    return TimmTrunk.frozen(name, download=False).requires_grad_(False).eval()


def assert_runs_as_torch(trunk, size=(64, 96), reference=None):
    images = 255 * torch.rand(3, 3, *size)
    maps, summaries = trunk.maps_and_summaries(images)
    expected = (reference or trunk).describe(images)
    torch.testing.assert_close((maps["map"], summaries), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_one_graph_serves_every_size(name, cache, caplog):
    trunk = make(name)
    for size in (64, 96), (160, 160), (32, 224):
        assert_runs_as_torch(trunk, size)
    assert len(list(cache.iterdir())) == 1
    assert not caplog.text


def test_siglip_compiles(tiny_siglip, cache):
    assert_runs_as_torch(load_encoders([tiny_siglip])[0].trunk, (32, 32))
    assert len(list(cache.iterdir())) == 1


def test_a_copy_is_not_traced_again_and_other_weights_are(cache, monkeypatch):
    assert_runs_as_torch(trunk := make())
    with monkeypatch.context() as patch:
        patch.setattr(frozen, "trace", lambda *_: pytest.fail("It was traced again."))
        assert_runs_as_torch(loaded := copy.deepcopy(trunk))
        assert_runs_as_torch(loaded)
    trunk.load_state_dict(make(seed=1).state_dict())
    assert_runs_as_torch(trunk)
    assert len(list(cache.iterdir())) == 2


@pytest.mark.parametrize("kept", [0, 100, -100])
def test_an_entry_that_was_cut_short_is_made_again(cache, kept):
    assert_runs_as_torch(make())
    [entry] = cache.iterdir()
    whole = entry.read_bytes()
    entry.unlink()
    entry.write_bytes(whole[:kept])
    assert_runs_as_torch(make())
    assert entry.stat().st_size == pytest.approx(len(whole), rel=0.01)


def test_the_cache_is_bounded_and_need_not_be_writable(cache, monkeypatch, tmp_path):
    assert_runs_as_torch(make())
    [first] = cache.iterdir()
    monkeypatch.setattr(runtime, "CACHE_LIMIT", 1.5 * first.stat().st_size)
    assert_runs_as_torch(make(seed=1))
    assert len(list(cache.iterdir())) == 1
    assert not first.exists()
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert_runs_as_torch(make(seed=2))


@pytest.mark.parametrize(("name", "kept"), [("fp32", torch.half), ("torch", torch.float32)])
def test_half_weights_are_widened_only_for_torch(monkeypatch, name, kept):
    monkeypatch.setenv("ADEFS_RUNTIME", name)
    trunk = make().half()
    assert_runs_as_torch(trunk, reference=copy.deepcopy(trunk).float())
    assert next(trunk.parameters()).dtype == kept


def test_a_network_that_tracing_would_change_stays_in_torch(cache, caplog):
    class ByWidth(TimmTrunk):
        def normalise(self, images):
            return super().normalise(images) * (-1 if images.shape[3] > 100 else 1)

    trunk = ByWidth.frozen("test_vit", download=False).requires_grad_(False).eval()
    assert_runs_as_torch(trunk)
    assert "runs in torch" in caplog.text
    assert not list(cache.glob("*"))


def test_gradients_and_hooks_still_work(cache):
    trunk, seen = make(), []
    images = torch.rand(1, 3, 32, 32, requires_grad=True)
    trunk(images)["map"][0, 0].sum().backward()
    trunk.network.blocks[0].register_forward_hook(lambda *_: seen.append(True))
    trunk(images.detach())
    assert images.grad.any()
    assert seen == [True]
    assert not list(cache.glob("*"))


def test_an_unknown_runtime_is_refused(monkeypatch):
    monkeypatch.setenv("ADEFS_RUNTIME", "fast")
    with pytest.raises(UserError, match="ADEFS_RUNTIME must be one of"):
        make()(torch.zeros(1, 3, 32, 32))


def test_dinov2_keeps_its_features_at_this_machines_fastest_precision(monkeypatch, scenes):
    from adefs_d2.common.images import read_image
    from adefs_d2.data.views import resize, to_tensor

    monkeypatch.delenv("ADEFS_RUNTIME", raising=False)
    name = "vit_small_patch14_reg4_dinov2.lvd142m"
    trunk = TimmTrunk.frozen(name, download=True, window_side=224).requires_grad_(False).eval()
    image = resize(to_tensor(read_image(min(scenes.rglob("*.jpg")))[0]), 224, 224)[None].float()
    assert frozen.compiled(trunk, trunk.channels_last, trunk.trial_sizes)
    assert torch.cosine_similarity(trunk(image)["map"], trunk.describe(image)[0]).mean() > 0.998


def test_nothing_is_reported_to_anyone(tmp_path):
    program = """
import sys
events = []
sys.addaudithook(lambda name, _: name.startswith(("socket.", "urllib.")) and events.append(name))
import torch
from adefs_d2.modeling import frozen
events.clear()  # urllib3 makes a socket when it is imported, to see whether there is IPv6
frozen.LEAST_WEIGHTS = 0
layer = torch.nn.Conv2d(3, 4, 1).requires_grad_(False).eval()
assert frozen.compiled(layer, lambda images: [layer(images)], [(4, 5), (6, 7)])
assert not events, events
assert not [name for name in sys.modules if name.startswith("openvino_telemetry")]
"""
    (home := tmp_path / "home").mkdir()
    environment = {name: value for name, value in os.environ.items() if name != "CI"}
    subprocess.run(
        [sys.executable, "-c", program], env=environment | {"HOME": str(home)}, check=True
    )
    assert not list(home.iterdir())  # where the reporter keeps its identifier
