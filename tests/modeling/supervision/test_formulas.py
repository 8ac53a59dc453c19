"""Each source's targets, loss and metric, against a naive formula or a case worked out on paper."""

import math

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from msgspec.structs import replace
from pycocotools.mask import decode
from torch.nn import functional as F

from adefs_d2.data.sample import Sample
from adefs_d2.data.views import View
from adefs_d2.modeling.features import Features

LN2 = math.log(2)


@pytest.fixture
def source(make_model):
    def make(name, *overrides, **options):
        return make_model("SUPERVISION.SOURCES", [name], *overrides, **options).all_sources[name]

    return make


def outputs(**fields):
    return [{"instances": Instances((8, 8), **fields)}]


def sample(**fields):
    blank = dict.fromkeys(Sample.__dataclass_fields__) | {"rng": np.random.default_rng(0)}
    return Sample(**blank | fields)


def test_multi_label_loss_and_average_precision(source):
    head = source("attributes")
    logits = torch.tensor([[math.log(3), 0.0, -math.log(3), 9.0]])
    targets = {"present": torch.tensor([[1.0, 0, 1, 0]]), "counted": torch.tensor([[1, 1, 1, 0]])}
    # The chances are 3/4, 1/2 and 1/4; the fourth is not counted. The divisors are the authors'.
    assert head.loss(logits, targets).item() == pytest.approx(-math.log(3 / 4 / 2 / 4) / 159)
    parts_loss = source("parts").loss(logits, targets).item()
    assert parts_loss == pytest.approx(-math.log(3 / 4 / 2 / 4) / 113)
    # The true ones rank second and fourth.
    assert head.measure(outputs(pred_attributes=logits.sigmoid()), targets).item() == pytest.approx(
        (1 / 2 + 2 / 4) / 2
    )


def test_attributes_count_every_positive_and_a_twentieth_of_the_negatives(source, label_space):
    row = label_space.class_attributes[0]
    regions = [{"attributes": row}] * 2000 + [{"attributes": None}]
    targets = source("attributes").targets(sample(regions=regions))
    assert targets["weight"].tolist() == [True] * 2000 + [False]
    assert targets["present"][0].tolist() == row
    assert targets["counted"][targets["present"] == 1].all()
    assert targets["counted"][targets["present"] == 0].mean() == pytest.approx(0.05, abs=0.005)


def test_parts_are_the_set_that_the_class_has(source, label_space):
    head = source("parts", labels=replace(label_space, class_parts=[[70, 90], [], [80, 90]]))
    targets = head.targets(sample(classes=np.array([2, 0, 1])))
    assert targets["present"].tolist() == [[0, 1, 1], [1, 0, 1], [0, 0, 0]]
    assert targets["weight"].tolist() == [True, True, True]


def test_a_class_without_parts_is_not_validated_and_need_not_train(source, label_space):
    labels, regions = replace(label_space, class_parts=[[70], []]), sample(classes=np.array([0, 1]))
    lenient = source("parts", "SUPERVISION.PARTS.NONE_IS_NEGATIVE", False, labels=labels)
    for head in (lenient, source("parts", labels=labels).eval()):
        assert head.targets(regions)["weight"].tolist() == [True, False]


@pytest.mark.parametrize("rows", [[[1.0]] + [[0.0]] * 9, [[0.1]]], ids=["binary", "graded"])
def test_a_label_that_holds_a_tenth_of_the_time_is_predicted_so(source, label_space, rows):
    head = source(
        "attributes", labels=replace(label_space, attribute_names=["a"], class_attributes=rows)
    )
    targets = head.targets(sample(regions=[{"attributes": row} for row in rows * 2000]))
    targets = {key: torch.as_tensor(value) for key, value in targets.items()}
    blank = Features(None, 8, None, None, torch.zeros(1, head.linear.in_features))
    optimiser = torch.optim.Adam([head.linear.bias], lr=0.1)
    for _ in range(150):
        optimiser.zero_grad()
        head.loss(head(blank, {}).expand_as(targets["present"]), targets).sum().backward()
        optimiser.step()
    assert head.predict(blank)["pred_attributes"].item() == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("name", ["hierarchy", "hierarchy_embedding"])
def test_hierarchy_losses_are_summed_over_levels(name, source, label_space):
    chains = [["a", "b", "d", "f"], [], ["a", "c", "e", "h"], ["a", "c", "e", "g"]]
    head = source(name, labels=replace(label_space, class_concepts=chains))
    targets = head.targets(sample(classes=np.array([2, 1])))
    assert targets["concepts"][0].tolist() == [0, 1, 1, 2]
    assert targets["weight"].tolist() == [True, False]
    logits = torch.tensor([[1.0, 1, 3, 3, 1, 1, 2, 5]]).log()  # levels of 1, 2, 2 and 3 concepts
    targets = {"concepts": torch.tensor([[0, 1, 1, 2]])}
    assert head.loss(logits, targets).item() == pytest.approx(-math.log(3 / 4 * 1 / 4 * 5 / 8))
    head.forward = lambda *_: logits
    assert head.measure(outputs(**head.predict(None)), targets).item() == 3 / 4


def test_the_hierarchy_embedding_goes_from_fine_to_coarse(source):
    head = source("hierarchy_embedding")
    vectors = torch.randn(3, head.steps[0].in_features)
    levels = head(Features(None, 8, None, None, vectors), {}).split(head.sizes, dim=1)
    finest = head.steps[0](vectors).relu()
    assert torch.equal(levels[3], head.classifiers[0](finest))
    assert torch.equal(levels[2], head.classifiers[1](head.steps[1](finest).relu()))


def test_box_deltas_loss_and_iou(source):
    head, crop = source("box"), torch.tensor([[0.0, 0, 40, 20]])
    targets = head.targets(sample(crop_boxes=crop, tight_boxes=torch.tensor([[20.0, 0, 30, 10]])))
    assert targets["deltas"][0].tolist() == pytest.approx([1 / 8, -1 / 4, -2 * LN2, -LN2])
    unmoved = torch.zeros(1, 4)
    smooth_l1 = (1 / 8) ** 2 / 2 + (1 / 4) ** 2 / 2 + (2 * LN2 - 1 / 2) + LN2**2 / 2
    assert head.loss(unmoved, targets).item() == pytest.approx(smooth_l1 / 4)
    assert head.measure(outputs(pred_boxes=Boxes(crop)), targets).item() == pytest.approx(1 / 8)
    head.forward = lambda *_: targets["deltas"]
    refined = head.predict(Features(None, 8, F.pad(crop, (1, 0))))
    assert refined["pred_boxes"].tensor[0].tolist() == pytest.approx([20, 0, 30, 10], abs=1e-4)


def test_the_box_head_converges_with_the_papers_solver_on_the_worst_features(source):
    head = source("box", "MODEL.RESNETS.STEM_OUT_CHANNELS", 64)
    alike = Features(None, 8, None, None, torch.full((8, 4608), 50.0))  # the steepest loss
    targets = {"deltas": torch.full((8, 4), -0.5)}
    optimiser = torch.optim.SGD(head.parameters(), lr=0.1, momentum=0.5)
    for _ in range(50):
        optimiser.zero_grad()
        (loss := 5 * head.loss(head(alike, targets), targets).mean()).backward()
        optimiser.step()
    assert loss < 1e-8


@pytest.mark.parametrize("grid", [1, 3])
def test_the_scene_is_read_from_the_map_without_its_padding(source, grid):
    head = source("scene", "SUPERVISION.SCENE.GRID", grid)
    maps = torch.randn(2, head.linear.in_features // grid**2, 4, 5)
    targets = {"label": torch.tensor([1, 0])}
    logits = head(Features(maps, 8, None, sizes=[(32, 40), (17, 16)]), targets)
    means = torch.stack([F.adaptive_avg_pool2d(m, grid) for m in (maps[0], maps[1, :, :3, :2])])
    means = means.permute(0, 2, 3, 1).flatten(1)
    assert torch.allclose(logits, head.linear(means), atol=1e-6)
    assert torch.allclose(head.loss(logits, targets), -logits.softmax(1)[[0, 1], [1, 0]].log())
    unseen = sample(record={"scene": "moon"}, view=View((0, 0, 8, 8), 8, 8))
    assert head.targets(unseen)["weight"] == [False]


def test_the_region_mask_is_the_mask_inside_the_crop_box(source, base_train):
    record, head = base_train[0], source("mask", "SUPERVISION.MASK.RESOLUTION", 4)
    region, size = record["annotations"][0], (record["height"], record["width"])
    x, y = region["bbox"][:2]
    targets = head.targets(
        sample(
            record=record,
            view=View((0, 0, *size[::-1]), *size),
            regions=[region, {"bbox": region["bbox"]}],
            crop_boxes=torch.tensor([[x, y, x + 16, y + 16]] * 2),
        )
    )
    pixels = decode(region["segmentation"])[y : y + 16, x : x + 16]
    assert 0 < pixels.mean() < 1
    assert np.array_equal(targets["mask"][0], pixels.reshape(8, 2, 8, 2).mean(axis=(1, 3)))
    assert targets["weight"] == [True, False]


def test_mask_losses_and_iou(source):
    logits = math.log(3) * torch.tensor([[[1.0, 1], [-1, -1]]])  # chances of 3/4 and 1/4
    targets = {"mask": torch.tensor([[[1.0, 0], [0, 0]]])}
    entropy = -math.log((3 / 4) ** 3 / 4) / 4
    assert source("mask").loss(logits, targets).item() == pytest.approx(entropy)
    pasted = outputs(pred_masks=(torch.arange(8) < 4)[None, :, None].expand(1, 8, 8))
    placed = targets | {"box": torch.tensor([[2.0, 2, 6, 6]])}
    assert source("mask").measure(pasted, placed).item() == 1 / 2
    head = source("pooling_mask", "INPUT.VIEW", "region", "MODEL.ROI_HEADS.POOLING", "mask")
    dice = 2 * (3 / 4) / (2 + 1)
    assert head.loss(logits, targets).item() == pytest.approx(entropy + 1 - dice, abs=1e-5)


def test_rotation_turns_a_600_pixel_crop_by_its_label(source):
    head, rng = source("rotation", "INPUT.MIN_SIZE_TRAIN", [800]), np.random.default_rng(0)
    image = torch.zeros(3, 600, 600, dtype=torch.uint8)
    image[:, 0, 0] = 255
    corners = {}
    for _ in range(16):
        targets = head.targets(sample(image=image, rng=rng))
        corners[targets["label"][0]] = targets["crop"][0, 0].nonzero().tolist()
    assert corners == {0: [[0, 0]], 1: [[599, 0]], 2: [[599, 599]], 3: [[0, 599]]}


def test_patch_location_pairs_the_centre_with_the_labelled_cell(source):
    head, rng = source("patch_location"), np.random.default_rng(0)
    numbered = torch.arange(9, dtype=torch.uint8).view(1, 1, 3, 3)
    image = F.interpolate(numbered, scale_factor=head.side)[0].expand(3, -1, -1)
    cells = {}
    for _ in range(40):
        targets = head.targets(sample(image=image, rng=rng))
        cells[targets["label"][0]] = [patch.unique().item() for patch in targets["pair"][0]]
    assert cells == {label: [4, cell] for label, cell in enumerate([0, 1, 2, 3, 5, 6, 7, 8])}
