"""The whole model: mixed precision, and a frozen trunk's cached features."""

import shutil

import pytest
import torch
from PIL import Image

from adefs_d2.common.errors import UserError
from adefs_d2.data.batch import collate

SOURCES = ["attributes", "hierarchy", "scene", "box", "mask", "fcn"]


@pytest.fixture
def frozen(make_model, tmp_path):
    settings = ["MODEL.BACKBONE.FROZEN", True, "MODEL.BACKBONE.CACHE_DIR", tmp_path / "cache"]
    return lambda *overrides, **options: make_model(*settings, *overrides, **options)


def embed(model, record):
    """The regions' features, and whether they came from the cache."""
    (item,) = model.mapper(training=False, targets={})(record)
    hit = item.feature_map is not None
    batch = collate([item], model.size_divisibility)
    return model.roi_heads.embed(model.feature_maps(batch).shared), hit


@pytest.mark.parametrize("is_frozen", [False, True])
def test_bfloat16_gives_nearly_the_same_losses(is_frozen, frozen, make_batch):
    settings = "SUPERVISION.SOURCES", SOURCES, "MODEL.BACKBONE.FROZEN", is_frozen
    models = [frozen(*settings, "MODEL.PRECISION", name) for name in ("fp32", "bf16")]
    exact, mixed = (model(make_batch(model)) for model in models)
    assert exact["loss_cls"] != mixed["loss_cls"]
    torch.testing.assert_close(mixed, exact, rtol=0.03, atol=0)
    sum(mixed.values()).backward()
    assert all(p.grad.isfinite().all() for p in models[1].parameters() if p.requires_grad)


@pytest.mark.parametrize("view", ["image", "region"])
def test_the_cache_is_reused_and_equals_the_trunk(view, frozen, base_train, monkeypatch):
    record = base_train[0]
    if view == "region":
        record |= {key: record[key][:1] for key in ("annotations", "proposal_boxes")}
    exact, _ = embed(frozen("INPUT.VIEW", view, "MODEL.BACKBONE.CACHE", False), record)
    first, hit = embed(frozen("INPUT.VIEW", view), record)
    assert not hit
    torch.testing.assert_close(first, exact, rtol=1e-3, atol=1e-6)
    later = frozen("INPUT.VIEW", view, "SUPERVISION.SOURCES", ["box"])
    monkeypatch.delattr(type(later.backbone), "compute")
    again, hit = embed(later, record)
    assert hit and torch.equal(again, first)


def test_any_change_misses_the_cache(frozen, base_train, tmp_path):
    record = base_train[0]
    embed(frozen(), record)
    copy = record | {"file_name": shutil.copy(record["file_name"], tmp_path / "copy.jpg")}
    assert embed(frozen(), copy)[1]  # only the content counts

    other_mean = frozen()
    other_mean.backbone.mean += 1
    for model in (
        frozen(seed=1),
        other_mean,
        frozen("INPUT.MIN_SIZE_TEST", 72),
        frozen("INPUT.REDUCED_DECODING", False),
        frozen("MODEL.RESNETS.STAGE_STRIDES", [1, 1, 2, 1]),  # the same weights
        frozen("MODEL.PRECISION", "bf16"),
    ):
        assert not embed(model, record)[1]
    Image.open(record["file_name"]).rotate(180).save(copy["file_name"])
    assert not embed(frozen(), copy)[1]


@pytest.mark.parametrize("kept", [0, 40, 1000])
def test_a_truncated_entry_is_computed_again(kept, frozen, base_train, tmp_path):
    first, _ = embed(frozen(), base_train[0])
    (entry,) = (tmp_path / "cache").rglob("*.npy")
    entry.write_bytes(entry.read_bytes()[:kept])
    again, hit = embed(frozen(), base_train[0])
    assert not hit and torch.equal(again, first)
    assert embed(frozen(), base_train[0])[1]


def test_cached_maps_of_different_sizes_make_one_batch(frozen, make_batch):
    model = frozen("INPUT.MIN_SIZE_TRAIN", [48, 64, 96])
    batch = make_batch(model, range(6))
    together = model.roi_heads.embed(model.feature_maps(batch).shared)
    assert len({item.feature_map.shape for item in batch.cached}) > 1
    alone = [
        model.roi_heads.embed(model.feature_maps(make_batch(model, [n])).shared) for n in range(6)
    ]
    torch.testing.assert_close(together, torch.cat(alone))


def test_random_colours_bypass_the_cache(frozen, make_batch):
    assert not make_batch(frozen("INPUT.COLOR_JITTER", 0.2)).cached


def test_missing_windows_go_through_the_trunk_together(frozen, make_batch):
    model, calls = frozen("INPUT.VIEW", "region", "INPUT.REGION.SIZE", 32), []
    model.backbone.register_forward_hook(lambda _, inputs, __: calls.append(len(inputs[0])))
    model(make_batch(model, range(3)))
    model(make_batch(model, range(8)))
    assert calls == [3, 5]


def test_the_cache_stays_under_its_limit_and_keeps_what_was_used_last(frozen, base_train, tmp_path):
    (foreign := tmp_path / "cache" / "a" / "b" / "mine.npy").parent.mkdir(parents=True)
    foreign.write_bytes(bytes(10**5))
    model = frozen("MODEL.BACKBONE.CACHE_LIMIT_GB", 5e-5)
    for index in range(12):
        embed(model, base_train[index])
        assert embed(model, base_train[0])[1]
    sizes = [path.stat().st_size for path in model.cache.folder.rglob("*.npy")]
    assert 1 < len(sizes) < 12 and sum(sizes) <= 50_000
    assert foreign.exists()


def test_an_unusable_cache_folder_names_the_setting(frozen, base_train, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(UserError, match=r"MODEL\.BACKBONE\.CACHE_DIR"):
        embed(frozen(), base_train[0])
