"""Standard inputs in, `Instances` out."""

import json

import numpy as np
import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import get_cfg
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_backbone, build_model, build_roi_heads
from detectron2.structures import Boxes, ImageList, Instances
from detectron2.utils.events import EventStorage
from detectron2.utils.visualizer import Visualizer
from PIL import Image
from pycocotools.mask import decode

from adefs_d2 import UserError, add_adefs_config
from adefs_d2.config.files import flatten
from adefs_d2.engine.checkpoints import read_checkpoint
from adefs_d2.modeling.supervision import SUPERVISION_REGISTRY, Supervision, register_supervision

BOXES = torch.tensor([[4.0, 6, 40, 44], [30, 20, 78, 60]])
WINDOWS = ("INPUT.VIEW", "region", "INPUT.REGION.SIZE", 32, "INPUT.REGION.MIN_WINDOW", 8)
FPN = (
    *("MODEL.BACKBONE.NAME", "build_resnet_fpn_backbone", "MODEL.RESNETS.DEPTH", 50),
    *("MODEL.RESNETS.RES2_OUT_CHANNELS", 8, "MODEL.RESNETS.WIDTH_PER_GROUP", 2),
    *("MODEL.RESNETS.OUT_FEATURES", ["res2", "res3", "res4", "res5"], "MODEL.FPN.OUT_CHANNELS", 8),
    *("MODEL.FPN.IN_FEATURES", ["res2", "res3", "res4", "res5"]),
)


def image_input(boxes=BOXES, **more):
    image = torch.randint(256, (3, 64, 80), generator=torch.manual_seed(0)).float()
    return {"image": image, "proposals": Instances((64, 80), proposal_boxes=Boxes(boxes)), **more}


@pytest.fixture
def trained(all_heads_run, stock_config):
    """The run's model as Detectron2 builds and loads it, with no dataset."""

    def load(name="model_final.pth", *overrides):
        settings = ("MODEL.WEIGHTS", str(all_heads_run / name), "DATASETS.ROOT", "moved/away")
        cfg = stock_config(*settings, *overrides, file=all_heads_run / "config.yaml")
        DetectionCheckpointer(model := build_model(cfg)).load(cfg.MODEL.WEIGHTS)
        return cfg, model.eval()

    return load


def test_adding_our_keys_changes_none_of_detectron2s():
    add_adefs_config(cfg := get_cfg())
    stock, ours = flatten(get_cfg()), flatten(cfg)
    assert {key: ours[key] for key in stock} == stock


def test_every_head_answers_at_the_size_asked_for(trained):
    _, model = trained()
    (small,), (large,) = model([image_input()]), model([image_input(height=128, width=240)])
    instances, names = large["instances"], large["names"]
    assert instances.image_size == (128, 240)
    assert instances.pred_masks.shape == (2, 128, 240) and instances.pred_masks.dtype == torch.bool
    assert large["sem_seg"].shape == (15, 128, 240) and names["sem_seg"][-1] == "background"
    assert torch.equal(large["sem_seg"][:, ::2, ::3], small["sem_seg"])
    scale = torch.tensor([3, 2, 3, 2])
    torch.testing.assert_close(instances.proposal_boxes.tensor, BOXES * scale)
    torch.testing.assert_close(
        instances.pred_boxes.tensor, small["instances"].pred_boxes.tensor * scale
    )
    assert (instances.pred_boxes.area() < instances.proposal_boxes.area()).all()  # they tighten
    assert torch.equal(instances.scores, instances.pred_probabilities.amax(dim=1))
    assert instances.pred_attributes.shape == (2, len(names["pred_attributes"]))
    assert instances.pred_parts.shape == (2, len(names["pred_parts"]))
    assert not any(name.startswith("part ") for name in names["pred_parts"])
    assert instances.pred_hierarchy.shape == (2, len(names["pred_hierarchy"])) == (2, 4)
    assert large["scene"] == names["scene_probabilities"][large["scene_probabilities"].argmax()]


@pytest.mark.parametrize("view", [(), WINDOWS], ids=["image", "region"])
def test_a_mask_is_pasted_into_its_crop_box(view, stock_config):
    sources = ("SUPERVISION.SOURCES", ("mask", "fcn"), "DATASETS.TRAIN", ())
    model = build_model(stock_config(*sources, *view)).eval()
    left_half = 20 * (torch.arange(8) < 4).expand(8, 8) - 10.0
    model.all_sources["mask"].forward = lambda features, _: left_half.expand(
        len(features.rois), 8, 8
    )
    (output,) = model([image_input(height=128, width=160)])
    for mask, (x0, y0, x1, y1) in zip(output["instances"].pred_masks, 2 * BOXES, strict=True):
        ys, xs = mask.nonzero().T.float()
        found = [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]
        assert found == pytest.approx([x0, y0, (x0 + x1) / 2, y1], abs=1)
    assert output["sem_seg"].shape == (81, 128, 160)


@pytest.mark.parametrize("view", [(), WINDOWS, FPN], ids=["image", "region", "fpn"])
def test_no_proposals_mean_the_whole_image_and_empty_ones_mean_nothing(view, stock_config):
    sources = ("SUPERVISION.SOURCES", ("mask",), "DATASETS.TRAIN", ())
    model = build_model(stock_config(*sources, *view)).eval()
    whole = image_input(torch.tensor([[0.0, 0, 80, 64]]))
    inputs = [
        {"image": whole["image"]},
        whole,
        image_input(BOXES[:0]),
        image_input(BOXES.repeat(40, 1)),
    ]
    absent, given, empty, many = (output["instances"] for output in model(inputs))
    torch.testing.assert_close(absent.features, given.features)
    assert (len(absent), empty.pred_masks.shape, len(many)) == (1, (0, 64, 80), 80)
    torch.testing.assert_close(many.features[:2], many.features[-2:], atol=1e-5, rtol=1e-4)


def test_a_box_without_area_is_named(trained):
    with pytest.raises(UserError, match="x0 < x1"):
        trained()[1]([image_input(torch.tensor([[5.0, 5, 5, 9]]))])


def test_the_default_predictor_and_the_visualizer(trained, scenes):
    rgb = np.array(Image.open(min(scenes.rglob("*.jpg"))))
    outputs = [
        DefaultPredictor(trained("model_final.pth", "INPUT.FORMAT", order)[0])(rgb[:, :, ::-1])
        for order in ("RGB", "BGR")
    ]
    first, second = (output["instances"] for output in outputs)
    torch.testing.assert_close(first.features, second.features)
    first.pred_masks[:, :20] = True
    assert (Visualizer(rgb).draw_instance_predictions(first).get_image() != rgb).any()


def test_a_finetuned_checkpoint_predicts_the_novel_classes(trained, all_heads_run):
    stored = read_checkpoint(all_heads_run / "model_fewshot.pth").content["novel_classifier"]
    (base,), (novel,) = (
        trained(name)[1]([image_input()]) for name in ("model_final.pth", "model_fewshot.pth")
    )
    assert novel["names"]["pred_classes"] == stored["class_names"] != base["names"]["pred_classes"]
    state, features = stored["state"], base["instances"].features
    scores = torch.nn.functional.normalize(features - state["centre"]) @ state["weight"].T
    torch.testing.assert_close(
        novel["instances"].pred_probabilities, (scores + state["bias"]).softmax(1)
    )
    assert torch.equal(novel["instances"].pred_masks, base["instances"].pred_masks)


def test_a_plugin_adds_its_own_field(stock_config, request):
    @register_supervision("length")
    class Length(Supervision):
        def predict(self, features):
            return {"pred_length": features.vectors.norm(dim=1)}

    request.addfinalizer(lambda: SUPERVISION_REGISTRY.pop("length"))
    model = build_model(stock_config("SUPERVISION.SOURCES", ("length",), "DATASETS.TRAIN", ()))
    instances = model.eval()([image_input()])[0]["instances"]
    torch.testing.assert_close(instances.pred_length, instances.features.norm(dim=1))


@pytest.mark.parametrize("backbone", [(), FPN], ids=["paper", "fpn"])
def test_the_roi_heads_build_and_run_on_their_own(backbone, stock_config):
    settings = ("SUPERVISION.SOURCES", ("box", "mask"), "MODEL.ROI_HEADS.NUM_CLASSES", 3)
    cfg = stock_config(*settings, *backbone, "DATASETS.TRAIN", ())
    trunk, item = build_backbone(cfg), image_input()
    heads = build_roi_heads(cfg, trunk.output_shape())
    images = ImageList.from_tensors([item["image"]] * 2, trunk.size_divisibility)
    truth = Instances(
        (64, 80),
        gt_boxes=Boxes(BOXES + torch.tensor([5, 5, -5, -5])),
        gt_classes=torch.tensor([2, 0]),
    )
    features, proposals = trunk(images.tensor), [item["proposals"], item["proposals"][:1]]
    _, losses = heads(images, features, proposals, [truth, truth])
    assert sorted(losses) == ["loss_box", "loss_cls", "loss_mask"] and losses["loss_box"] > 0
    found, losses = heads.eval()(images, features, proposals)
    assert ([len(item) for item in found], losses) == ([2, 1], {})
    assert found[0].pred_probabilities.shape == (2, 3) and found[0].pred_masks.shape == (2, 1, 8, 8)


def test_the_roi_heads_serve_generalized_rcnn(stock_config):
    settings = (
        "MODEL.META_ARCHITECTURE",
        "GeneralizedRCNN",
        "SUPERVISION.SOURCES",
        ("box", "mask"),
    )
    model = build_model(
        stock_config(*settings, *FPN, "MODEL.RPN.IN_FEATURES", ["p3"], "DATASETS.TRAIN", ())
    )
    truth = Instances((64, 80), gt_boxes=Boxes(BOXES), gt_classes=torch.tensor([2, 0]))
    inputs = [{"image": image_input()["image"], "instances": truth}] * 2
    with EventStorage():
        assert {"loss_cls", "loss_rpn_cls"} <= model(inputs).keys()
    assert model.eval()(inputs)[0]["instances"].pred_masks.shape[1:] == (64, 80)


def test_a_pyramid_is_pooled_as_detectron2_pools_it(stock_config):
    from detectron2.modeling.poolers import ROIPooler

    heads = build_model(stock_config(*FPN, "DATASETS.TRAIN", ())).roi_heads
    maps = {f"p{n}": torch.randn(1, 8, 1024 >> n, 1024 >> n) for n in range(2, 7)}
    boxes = torch.tensor([[9.0, 9, 9 + side, 9 + side] for side in (20, 150, 300, 600, 1000)])
    pooler = ROIPooler(3, [0.5**n for n in range(2, 7)], 1, "ROIAlignV2")
    found = heads.features_of(maps, torch.nn.functional.pad(boxes, (1, 0))).pool(3)
    torch.testing.assert_close(found, pooler(list(maps.values()), [Boxes(boxes)]))


@pytest.mark.parametrize("name", ["model_final.pth", "model_fewshot.pth"])
def test_predict_writes_and_draws_what_every_head_says(
    name, all_heads_run, scenes, adefs, tmp_path
):
    photo, output = min(scenes.rglob("*.jpg")), tmp_path / "said.json"
    flags = ("--box", "10,20,40,30", "--box", "60,50,30,30", "--pictures", tmp_path / "drawn")
    assert adefs("predict", all_heads_run / name, photo, *flags, "--output", output)[0] == 0
    first, second = json.loads(output.read_text())
    heads = {"refined_box", "mask", "attributes", "hierarchy", "parts", "scene", "segmentation"}
    assert heads < first.keys() and first["refined_box"] != second["refined_box"]
    assert decode(first["mask"]).shape == Image.open(photo).size[::-1]
    assert sum(item["share"] for item in first["segmentation"]) == pytest.approx(1, abs=0.01)
    (picture,) = (tmp_path / "drawn").glob("*.jpg")
    assert Image.open(picture).width > 1200  # two panels
