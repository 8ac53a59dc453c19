import pytest
import timm
import torch
from PIL import Image

from adefs_d2.common.errors import UserError
from adefs_d2.data.views import to_tensor

REGIONS = ["INPUT.VIEW", "region", "INPUT.REGION.SIZE", 64]


def timm_trunk(name, pretrained=False):
    return [
        *["MODEL.BACKBONE.NAME", "TimmTrunk"],
        *["MODEL.TIMM.NAME", name, "MODEL.TIMM.PRETRAINED", pretrained],
    ]


@pytest.mark.parametrize("frozen", [False, True], ids=["fine-tuned", "frozen"])
@pytest.mark.parametrize("view", [[], REGIONS], ids=["image", "region"])
@pytest.mark.parametrize(
    "name", ["test_resnet", "test_efficientnet", *(f"test_vit{n}" for n in ("", 2, 3))]
)
def test_a_training_step(name, view, frozen, make_model, make_batch):
    """test_vit2 and test_vit3 have layers after the tokens, which DDP could not leave unused."""
    settings = "MODEL.BACKBONE.FROZEN", frozen, "MODEL.BACKBONE.CACHE", False
    model = make_model(*timm_trunk(name), *view, *settings, "SUPERVISION.SOURCES", ["fcn"])
    trunk, batch = model.backbone, make_batch(model)
    before = {key: value.clone() for key, value in trunk.state_dict().items()}
    sum(model(batch).values()).backward()
    assert {p.grad is None for p in trunk.parameters()} == {frozen}
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    assert all(map(torch.equal, before.values(), trunk.state_dict().values())) == frozen
    cells = [side // trunk.stride for side in batch.images.shape[2:]]
    assert model.trunk(batch.images).shape == (4, trunk.channels, *cells)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit2", "deit_tiny_distilled_patch16_224"])
def test_the_map_is_timms_own_with_its_preprocessing(name, make_model):
    trunk = make_model(*timm_trunk(name)).backbone.eval()
    reference = timm.create_model(name).eval()
    reference.load_state_dict(trunk.network.state_dict(), strict=False)
    config = timm.data.resolve_model_data_config(reference) | {"crop_pct": 1.0}
    pixels = torch.randint(256, (*config["input_size"][1:], 3), dtype=torch.uint8)
    picture = Image.fromarray(pixels.numpy())
    inputs = timm.data.create_transform(**config)(picture)[None]
    options = {"norm": True} if trunk.is_transformer else {}
    expected = reference.forward_intermediates(inputs, indices=1, **options)[1][0]
    found = trunk(to_tensor(picture)[None])["map"]
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


def test_a_cnn_can_be_dilated(make_model):
    model = make_model(*timm_trunk("test_resnet"), "MODEL.TIMM.STRIDE", 8)
    assert model.backbone.stride == 8
    assert model.trunk(torch.zeros(2, 3, 64, 32)).shape[2:] == (8, 4)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("resnet_18", [], "no model called"),
        ("resnet18.no_such_weights", [], "could not load"),
        ("test_resnet", ["MODEL.TIMM.STRIDE", 3], "MODEL.TIMM.STRIDE"),
        ("test_vit", ["INPUT.VIEW", "region", "INPUT.REGION.SIZE", 70], "patch size, 16"),
        ("test_mambaout", [], "neither a CNN nor a plain ViT"),  # its channels come last
        ("levit_128s", [], "neither a CNN nor a plain ViT"),  # it takes one size only
    ],
)
def test_what_cannot_work_is_refused(name, settings, message, make_model):
    with pytest.raises(UserError, match=message):
        make_model(*timm_trunk(name), *settings)


def test_imagenet_weights_are_loaded(real_data, make_model):
    name = "resnet18.a1_in1k"
    trunk = make_model(*timm_trunk(name, pretrained=True), "MODEL.BACKBONE.FROZEN", True).backbone
    reference = timm.create_model(name, pretrained=True).eval()
    photograph = min(real_data.glob("ADE20K_2016_07_26/**/*.jpg"))
    picture = Image.open(photograph).convert("RGB").resize((224, 224))
    config = timm.data.resolve_model_data_config(reference) | {"crop_pct": 1.0}
    expected = reference.forward_features(timm.data.create_transform(**config)(picture)[None])
    found = trunk(to_tensor(picture)[None])["map"]
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


def test_a_map_that_is_smaller_than_its_stride_says_is_refused(make_model):
    with pytest.raises(UserError, match="inception_v3 gives a map of 2x2 cells for 128 pixels"):
        make_model(*timm_trunk("inception_v3"))


def test_weights_that_the_map_does_not_use_are_frozen_for_ddp(make_model, make_batch):
    model = make_model(*timm_trunk("hrnet_w18_small"))
    sum(model(make_batch(model)).values()).backward()
    assert {p.requires_grad for p in model.backbone.parameters()} == {False, True}
    assert all(p.grad is not None for p in model.parameters() if p.requires_grad)
