import pytest
import torch
from torch.nn import functional as F

from adefs_d2.modeling.features import Features
from adefs_d2.modeling.roi_heads import CosineClassifier

REGIONS = ["INPUT.VIEW", "region", "INPUT.REGION.SIZE", 64, "MODEL.ROI_HEADS.POOLING"]


@pytest.mark.parametrize("autocast", [False, True])
def test_the_grid_samples_each_bins_centre(autocast):
    """On a map whose value is the cell's number, also where bfloat16 would round 1101 to 1104."""
    maps = torch.arange(160.0).expand(1, 1, 4, 160)
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        features = Features(maps.bfloat16(), 8, torch.tensor([[0.0, 1101, 4, 1131, 28]]), None)
        pooled = features.pool(3)
    assert pooled[0, 0].tolist() == [[x / 8 - 0.5 for x in (1106, 1116, 1126)]] * 3


def window_with_object():
    """An 8 x 8 map: background along channel 0, and an object of 4 x 4 cells along channel 1."""
    inside = F.pad(torch.ones(4, 4), (2, 2, 2, 2))
    maps = torch.stack([1 - inside, inside])[None]
    return Features(maps, 8, torch.tensor([[0.0, 8, 8, 56, 56]]), None), inside


def test_centre_pooling_finds_the_object(make_model):
    pooling = make_model(*REGIONS, "centre").roi_heads.pooling
    # The object's vector, less a fifth of the window's mean of (3/4, 1/4).
    assert pooling(window_with_object()[0])[0].tolist() == pytest.approx([-0.15, 0.95], abs=0.01)


def test_box_pooling_leaves_out_the_background_inside_the_box(make_model):
    pooling = make_model(*REGIONS, "box").roi_heads.pooling
    features, _ = window_with_object()
    features.rois = torch.tensor([[0.0, 4, 4, 60, 60]])  # the tight box is 5.2 cells wide
    # The object's vector, less a tenth of the window's mean of (3/4, 1/4).
    assert pooling(features)[0].tolist() == pytest.approx([-0.075, 0.975], abs=0.01)
    features.rois = torch.tensor([[0.0, 31.9, 4, 32.1, 60]])
    assert pooling(features)[0].argmax() == 1


def test_mask_pooling_is_the_object_less_some_background(make_model, monkeypatch):
    pooling = make_model(*REGIONS, "mask").roi_heads.pooling
    features, inside = window_with_object()
    monkeypatch.setattr(pooling.head, "forward", lambda cues: 60 * (inside[None, None] - 0.5))
    assert pooling(features)[0].tolist() == pytest.approx([-pooling.BACKGROUND, 1], abs=1e-5)


def test_the_predicted_mask_does_not_depend_on_what_the_channels_mean(make_model):
    pooling = make_model(*REGIONS, "mask").roi_heads.pooling.eval()
    maps, rotation = torch.randn(2, 16, 8, 8), torch.linalg.qr(torch.randn(16, 16)).Q
    rois = torch.tensor([[0.0, 8, 8, 56, 56], [1, 0, 20, 64, 40]])
    turned = torch.einsum("dc,nchw->ndhw", rotation, maps)
    pair = [Features(item, 8, rois, None) for item in (maps, turned)]
    vectors = [pooling(features) for features in pair]
    torch.testing.assert_close(pair[0].mask_logits, pair[1].mask_logits, atol=1e-4, rtol=0)
    torch.testing.assert_close(vectors[0] @ rotation.T, vectors[1], atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["centre", "mask"])
def test_a_blank_window_or_a_tiny_box_stays_finite(name, make_model):
    pooling = make_model(*REGIONS, name).roi_heads.pooling.eval()
    maps = torch.stack([torch.ones(4, 8, 8), torch.rand(4, 8, 8)])
    rois = torch.tensor([[0.0, 8, 8, 56, 56], [1, 32, 32, 32.1, 32.1]])
    assert pooling(Features(maps, 8, rois, None)).isfinite().all()


@pytest.mark.parametrize("setting", [False, True])
def test_other_losses_train_the_mask_only_if_asked(setting, make_model, make_batch):
    model = make_model(*REGIONS, "mask", "MODEL.ROI_HEADS.ALL_LOSSES_TRAIN_MASK", setting)
    model(make_batch(model))["loss_cls"].backward()
    assert (model.roi_heads.pooling.head[-1].weight.grad is not None) == setting


def test_the_cosine_classifier():
    classifier = CosineClassifier(2, 2, scale=10)
    classifier.weight.data = torch.tensor([[2.0, 0], [0, -7]])
    assert classifier(torch.tensor([[3.0, 4]]))[0].tolist() == pytest.approx([6, -8])
