"""What holds for every supervision source."""

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from adefs_d2.common.errors import UserError
from adefs_d2.modeling.supervision import SUPERVISION_REGISTRY, Supervision, register_supervision

# The authors' weights, where they give one.
WEIGHTS = {"attributes": 25, "parts": 25, "hierarchy": 1, "scene": 0.2, "box": 5, "fcn": 0.5}
WEIGHTS |= {"rotation": 1.2, "patch_location": 0.12}  # their 10 and 1, at 8.5 regions an image
NAMES = [*WEIGHTS, "hierarchy_embedding", "mask", "stuff", "object_background", "pooling_mask"]
MASK_POOLING = ["INPUT.VIEW", "region", "INPUT.REGION.SIZE", 32, "MODEL.ROI_HEADS.POOLING", "mask"]


def switch_on(name):
    return ["SUPERVISION.SOURCES", [name], *(MASK_POOLING if name == "pooling_mask" else [])]


def test_the_list_is_complete_and_has_the_authors_weights():
    ours = {n: s for n, s in SUPERVISION_REGISTRY.items() if s.__module__.startswith("adefs_d2.")}
    assert sorted(ours) == sorted(NAMES)
    assert {name: ours[name].defaults["WEIGHT"] for name in WEIGHTS} == WEIGHTS


@pytest.mark.parametrize("name", NAMES)
def test_the_loss_reaches_the_weights_and_scales_with_its_setting(name, make_model, make_batch):
    losses = []
    for weight in (1.0, 3.0):
        model = make_model(*switch_on(name), f"SUPERVISION.{name.upper()}.WEIGHT", weight)
        losses.append(model(make_batch(model))[f"loss_{name}"])
    assert losses[1].item() == pytest.approx(3 * losses[0].item(), rel=1e-5)
    losses[1].backward()
    taught = model.roi_heads.pooling if name == "pooling_mask" else model.backbone
    assert next(taught.parameters()).grad.abs().sum() > 0


@pytest.mark.parametrize("name", NAMES)
def test_a_batch_without_labels_gives_a_zero_in_the_graph(name, make_model, make_batch):
    model = make_model(*switch_on(name), f"SUPERVISION.{name.upper()}.SHARE", 0.0)
    batch = make_batch(model)
    if name in ("fcn", "object_background"):  # the background has a label whatever the share
        batch.targets[name] = {key: value[:0] for key, value in batch.targets[name].items()}
    losses = model(batch)
    assert losses[f"loss_{name}"] == 0
    sum(losses.values()).backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())
    assert not any(p.grad.any() for p in model.all_sources[name].parameters())


@pytest.mark.parametrize(
    ("name", "lacking", "message"),
    [
        ("attributes", {"class_attributes": [[]] * 14}, "attributes for the base classes"),
        ("hierarchy", {"class_concepts": [[]] * 14}, "WordNet"),
        ("hierarchy_embedding", {"class_concepts": [[]] * 14}, "WordNet"),
        ("parts", {"class_parts": [[]] * 14}, "part annotations"),
        ("scene", {"scenes": []}, "scene labels"),
        ("stuff", {"stuff_ids": []}, "stuff labels"),
        ("object_background", {"stuff_ids": []}, "stuff labels"),
        ("fcn", {"has_masks": False}, "boxes only"),
        ("mask", {"has_masks": False}, "boxes only"),
        ("pooling_mask", {"has_masks": False}, "boxes only"),
    ],
)
def test_data_that_cannot_supply_it_is_refused(name, lacking, message, make_model, label_space):
    with pytest.raises(UserError, match=f"'{name}' needs .*{message}"):
        make_model(*switch_on(name), labels=replace(label_space, **lacking))


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("rotation", "MODEL.BACKBONE.FROZEN", True),
        ("patch_location", "INPUT.VIEW", "region"),
        ("pooling_mask", "MODEL.ROI_HEADS.POOLING", "centre"),
        ("pooling_mask", "INPUT.REGION.SIZE", 36),
    ],
)
def test_a_setting_that_rules_it_out_is_named(name, key, value, make_model):
    with pytest.raises(UserError, match=key):
        make_model(*switch_on(name), key, value)


def test_shares_are_seeded_nested_and_for_training_only(make_model):
    def source(share, seed=0):
        settings = "SUPERVISION.BOX.SHARE", share, "DATASETS.SHARE_SEED", seed
        return make_model(*switch_on("box"), *settings).all_sources["box"]

    ids = range(2000)
    quarter, half = source(0.25).is_labelled(ids), source(0.5).is_labelled(ids)
    assert (quarter.mean(), half.mean()) == pytest.approx((0.25, 0.5), abs=0.03)
    assert half[quarter].all()
    assert np.array_equal(half, source(0.5).is_labelled(ids))
    assert not np.array_equal(half, source(0.5, seed=1).is_labelled(ids))
    assert source(0.25).eval().is_labelled(ids).all()


def test_regions_outside_the_share_still_count_in_the_mean(make_model, make_batch, benchmark):
    model = make_model(*switch_on("box"), "SUPERVISION.BOX.SHARE", 0.5)
    source, batch = model.all_sources["box"], make_batch(model, range(8))
    labelled = source.is_labelled(benchmark.regions["id"][batch.regions].tolist())
    assert 0 < labelled.mean() < 1
    torch.nn.init.zeros_(source.linear.weight)
    deltas = batch.targets["box"]["deltas"][labelled]
    expected = (
        5 * torch.nn.functional.smooth_l1_loss(torch.zeros_like(deltas), deltas) * labelled.mean()
    )
    assert model(batch)["loss_box"].item() == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("name", ["attributes", "scene", "fcn", "stuff", "object_background"])
def test_a_label_weighs_the_same_at_any_share(name, make_model, make_batch):
    def row_weights(share):
        """The loss's derivative by each row's own loss, by the place of the row."""
        model = make_model(*switch_on(name), f"SUPERVISION.{name.upper()}.SHARE", share)
        batch = make_batch(model, range(8))
        targets = batch.targets[name]
        rows = torch.ones(len(targets["weight"]), requires_grad=True)
        model.all_sources[name].loss = lambda *_: rows
        [gradient] = torch.autograd.grad(model(batch)[f"loss_{name}"], rows)
        places = range(len(rows))
        if "row" in targets:
            keys = [targets[key].tolist() for key in ("image", "row", "column", "label")]
            places = zip(*keys, strict=True)
        return {place: g for place, g in zip(places, gradient.tolist(), strict=True) if g}

    whole, part = row_weights(1.0), row_weights(0.4)
    assert 0 < len(part) < len(whole)
    # Two objects of one class can share a cell, and only one of them be labelled.
    assert np.mean([weight == pytest.approx(whole[place]) for place, weight in part.items()]) > 0.99


def test_adding_a_source_changes_no_other(make_model, make_batch):
    models = [make_model("SUPERVISION.SOURCES", s) for s in (["parts"], ["attributes", "parts"])]
    alone, together = (model(make_batch(model)) for model in models)
    assert all(torch.equal(loss, together[name]) for name, loss in alone.items())


@pytest.mark.parametrize("name", ["box", "cls", "sources", "values", "My.Idea"])
def test_a_name_that_would_clash_is_refused(name):
    with pytest.raises(UserError, match=repr(name)):
        register_supervision(name)(type("Idea", (Supervision,), {}))


@pytest.mark.parametrize("name", ["rotation", "patch_location"])
def test_a_sources_own_images_leave_batch_norms_statistics_alone(name, make_model, make_batch):
    models = make_model(), make_model(*switch_on(name))
    for model in models * 2:
        model(make_batch(model))
    plain, other = (
        {key: value for key, value in model.backbone.state_dict().items() if "running" in key}
        for model in models
    )
    torch.testing.assert_close(other, plain)
