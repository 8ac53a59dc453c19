import pytest
import torch
from torch import nn

from adefs_d2.modeling import RegionClassifier
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.trunks.windowed import WindowedResNet

PAPER_STRIDES = [2, 1, 1, 1]


def noise(*shape):
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.manual_seed(0))


@pytest.mark.parametrize("depth", [10, 18, 34])
def test_depth_stride_and_feature_size_are_the_papers(depth, make_model):
    model = make_model("MODEL.RESNETS.DEPTH", depth, "MODEL.RESNETS.STAGE_STRIDES", PAPER_STRIDES)
    trunk = model.backbone
    convolutions = [m for m in trunk.modules() if isinstance(m, nn.Conv2d)]
    main_path = [layer for layer in convolutions if layer.kernel_size != (1, 1)]
    assert len(main_path) + 1 == depth  # the classifier is the last layer
    assert [layer.stride[0] for layer in main_path] == [2, 2] + [1] * (depth - 3)
    assert {layer.dilation for layer in convolutions} == {(1, 1)}
    assert model.trunk(noise(2, 3, 40, 56)).shape == (2, 8 * 8, 5, 7)
    assert trunk.output_shape()["map"].stride == trunk.size_divisibility == 8


def test_the_baseline_has_4608_features(tiny_config, label_space):
    model = RegionClassifier(tiny_config(file="configs/paper/baseline_R18.yaml"), label_space)
    assert (model.backbone.channels, model.backbone.stride) == (512, 8)
    assert model.roi_heads.classifier.weight.shape == (14, 4608)
    # torchvision's ResNet-18 without its classifier, and a shortcut for the first stage's stride
    assert sum(p.numel() for p in model.backbone.parameters()) == 11_176_512 + 64 * 64 + 2 * 64


@pytest.mark.parametrize(
    ("depth", "strides"),
    [(10, PAPER_STRIDES), (18, [1, 2, 2, 1]), (34, [1, 1, 1, 1]), (18, [2, 2, 1, 2])],
)
@pytest.mark.parametrize(
    "boxes",
    [
        [[300.5, 200.25, 330, 260]],
        [[0, 0, 9, 9], [625, 440, 640, 448], [0, 440, 3, 448], [639, 0, 640, 1]],
        [[0, 0, 640, 448], [100, 100, 164, 148], [120, 90, 500, 130]],
    ],
    ids=["inside", "corners", "overlapping"],
)
def test_windows_give_the_whole_images_features(depth, strides, boxes, make_model):
    model = make_model("MODEL.RESNETS.DEPTH", depth, "MODEL.RESNETS.STAGE_STRIDES", strides)
    trunk, image, boxes = model.backbone, noise(1, 3, 448, 640), torch.tensor(boxes).float()
    with torch.no_grad():
        for norm in (m for m in trunk.modules() if isinstance(m, nn.BatchNorm2d)):
            norm.momentum = 1.0
            norm.weight.uniform_(0.5, 1)
            norm.bias.normal_(std=0.3)
        trunk(noise(2, 3, 128, 128))  # sets the statistics
        whole = trunk.eval()(image)["map"]
        windowed = WindowedResNet(trunk, 3)(image, boxes)
    rois = nn.functional.pad(boxes, (1, 0))
    expected, found = (Features(m, trunk.stride, rois, None).pool(3) for m in (whole, windowed))
    assert expected.std() > 0.1
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)
    assert not windowed.any(dim=1).all()  # it did skip cells


def test_the_trunk_compiles_as_one_graph(make_model):
    trunk, images = make_model().backbone, noise(2, 3, 32, 32)
    compiled = torch.compile(trunk, fullgraph=True, backend="eager")
    assert torch.equal(compiled(images)["map"], trunk(images)["map"])
