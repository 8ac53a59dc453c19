"""Detectron2's datasets, trainer, evaluator and weights with our model."""

import json
import pickle
import random
import re
from pathlib import Path

import pytest
import torch
import torchvision
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.data import DatasetCatalog, DatasetMapper, MetadataCatalog
from detectron2.data import transforms as T
from detectron2.data.datasets import register_coco_instances
from detectron2.engine import DefaultPredictor, DefaultTrainer
from detectron2.evaluation import COCOEvaluator
from detectron2.modeling import build_model
from detectron2.structures import BitMasks, Boxes, BoxMode, Instances
from pycocotools.mask import decode

from adefs_d2 import UserError, register_benchmark
from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.data.batch import collate
from adefs_d2.engine.checkpoints import read_checkpoint
from adefs_d2.engine.curriculum import train
from adefs_d2.engine.weights import load_model
from adefs_d2.fewshot.hook import FewShotHook

SUBSETS = ("base_train", "base_val", "novel_val", "novel_test")
RESNET_18 = (
    *("MODEL.BACKBONE.NAME", "build_resnet_backbone", "MODEL.RESNETS.DEPTH", 18),
    *("MODEL.RESNETS.STEM_OUT_CHANNELS", 64, "MODEL.RESNETS.RES2_OUT_CHANNELS", 64),
)
RESNET_50 = ("MODEL.RESNETS.DEPTH", 50, "MODEL.RESNETS.STEM_OUT_CHANNELS", 64)
STAGES = "res2,res3,res4,res5"
FPN = (
    *("MODEL.BACKBONE.NAME", "build_resnet_fpn_backbone", *RESNET_50, "MODEL.FPN.OUT_CHANNELS", 8),
    *("MODEL.RESNETS.OUT_FEATURES", STAGES, "MODEL.FPN.IN_FEATURES", STAGES),
)


@pytest.fixture(scope="module", autouse=True)
def registered(benchmark_folder):
    register_benchmark(benchmark_folder, "scenes")


@pytest.fixture(scope="module")
def coco_datasets(registered, benchmark_folder):
    """Base-train and base-val again, as anyone's COCO files."""
    for subset in ("train", "val"):
        file = MetadataCatalog.get(f"scenes_base_{subset}").json_file
        register_coco_instances(f"own_{subset}", {}, file, Benchmark(benchmark_folder).image_root)
    return "DATASETS.TRAIN", ("own_train",), "DATASETS.TEST", ("own_val",)


def test_a_dataset_is_a_list():
    records = DatasetCatalog.get("scenes_base_val")
    assert len(random.sample(records, 3)) == len(records[2:5]) == 3


@pytest.mark.parametrize("subset", SUBSETS)
def test_perfect_predictions_score_100_on_each_subset(subset, tmp_path):
    evaluator = COCOEvaluator(f"scenes_{subset}", output_dir=str(tmp_path))
    evaluator.reset()
    for record in DatasetCatalog.get(f"scenes_{subset}"):
        objects = record["annotations"]
        boxes = [BoxMode.convert(a["bbox"], a["bbox_mode"], BoxMode.XYXY_ABS) for a in objects]
        instances = Instances(
            (record["height"], record["width"]),
            pred_boxes=Boxes(torch.tensor(boxes)),
            pred_classes=torch.tensor([item["category_id"] for item in objects]),
            pred_masks=torch.stack([torch.from_numpy(decode(a["segmentation"])) for a in objects]),
            scores=torch.ones(len(objects)),
        )
        evaluator.process([record], [{"instances": instances}])
    results = evaluator.evaluate()
    assert (results["bbox"]["AP"], results["segm"]["AP"]) == pytest.approx((100, 100))


@pytest.mark.parametrize("flipped", [False, True])
def test_detectron2s_mapper_gives_the_losses_that_ours_does(flipped, stock_config):
    sources = ("attributes", "hierarchy", "parts", "scene", "box", "mask", "object_background")
    settings = ("DATASETS.TRAIN", ("scenes_base_train",), "INPUT.MIN_SIZE_TRAIN", (128,))
    every_negative = [
        x for s in ("ATTRIBUTES", "PARTS") for x in (f"SUPERVISION.{s}.NEGATIVE_SHARE", 1.0)
    ]
    flip = ("INPUT.RANDOM_FLIP", "horizontal" if flipped else "none")
    model = build_model(
        stock_config("SUPERVISION.SOURCES", sources, *settings, *every_negative, *flip)
    )
    records, ours = (
        DatasetCatalog.get("scenes_base_train")[:4],
        model.mapper(training=True, targets=model.target_makers()),
    )
    seed = next(n for n in range(9) if ours(records[0], n)[0].view.mirrored == flipped)
    expected = model(collate([ours(record, seed)[0] for record in records], 8))
    theirs = DatasetMapper(
        True,
        augmentations=[T.RandomFlip(prob=float(flipped))],
        image_format="RGB",
        use_instance_mask=True,
        instance_mask_format="bitmask",
    )
    inputs = list(map(theirs, records))
    assert isinstance(inputs[0]["instances"].gt_masks, BitMasks)
    torch.testing.assert_close(model(inputs), expected, rtol=0.01, atol=0)


@pytest.mark.parametrize("view", ["image", "region"])
def test_the_default_trainer_trains_tests_and_leaves_a_checkpoint_that_needs_no_dataset(
    view, stock_config, benchmark_folder, adefs, tmp_path
):
    class Trainer(DefaultTrainer):
        @classmethod
        def build_evaluator(cls, cfg, name):
            return COCOEvaluator(name, output_dir=cfg.OUTPUT_DIR)

    settings = (
        "SUPERVISION.SOURCES",
        ("fcn", "attributes", "box", "mask"),
        "INPUT.VIEW",
        view,
        "INPUT.REGION.SIZE",
        32,
    )
    cfg = stock_config(*settings, "DATASETS.ROOT", str(benchmark_folder), "SOLVER.WARMUP_ITERS", 1)
    trainer = Trainer(cfg)
    trainer.register_hooks([FewShotHook(cfg, trainer.model, Benchmark(benchmark_folder))])
    trainer.resume_or_load(resume=False)
    trainer.train()
    assert {"bbox/AP", "segm/AP", "novel_val/ridge_5shot_top1"} < trainer.storage.latest().keys()
    found = json.loads((tmp_path / "coco_instances_results.json").read_text())
    assert len(found) == len(Benchmark(benchmark_folder).regions_in("base_val"))

    weights = str(tmp_path / "model_final.pth")
    alone = stock_config(*settings, "MODEL.WEIGHTS", weights, "DATASETS.TRAIN", ())
    output = DefaultPredictor(alone)(torch.zeros(40, 50, 3, dtype=torch.uint8).numpy())
    assert output["names"]["pred_classes"] == MetadataCatalog.get("scenes_base_val").thing_classes
    (tmp_path / "stock.yaml").write_text(cfg.dump())
    assert (
        adefs("fewshot", "--config-file", tmp_path / "stock.yaml", "MODEL.WEIGHTS", weights)[0] == 0
    )


def test_both_trainers_take_any_registered_dataset(coco_datasets, stock_config, tiny_config):
    sources = ("SUPERVISION.SOURCES", ("fcn", "box", "mask"))
    train(cfg := tiny_config(*coco_datasets, *sources, "DATASETS.ROOT", "", "FEWSHOT.HOOK", True))
    checkpoint = read_checkpoint(Path(cfg.OUTPUT_DIR) / "model_final.pth")
    assert checkpoint.labels.class_names == MetadataCatalog.get("own_train").thing_classes
    assert {"top1", "mask_iou", "fcn_pixel_accuracy"} < checkpoint.content["base_val"].keys()

    trainer = DefaultTrainer(stock_config(*coco_datasets, *sources, "DATASETS.TEST", ()))
    before = trainer.model.all_sources["mask"].head.predictor.weight.clone()
    trainer.train()
    assert not torch.equal(before, trainer.model.all_sources["mask"].head.predictor.weight)


def test_a_registered_dataset_cannot_bring_novel_classes_into_training(tiny_config):
    with pytest.raises(UserError, match="classes that are novel"):
        train(tiny_config("DATASETS.TRAIN", "scenes_base_train,scenes_novel_test"))
    with pytest.raises(UserError, match=r"DATASETS\.TRAIN names 'absent'.*--plugin"):
        train(tiny_config("DATASETS.TRAIN", "absent"))


def torchvision_resnet(depth):
    torch.manual_seed(0)
    network = getattr(torchvision.models, f"resnet{depth}")()
    network(torch.randn(4, 3, 64, 64))  # gives the statistics values
    return network.eval()


@pytest.mark.parametrize(
    ("depth", "backbone"),
    [
        (18, RESNET_18),
        (18, ("MODEL.BACKBONE.NAME", "TimmTrunk", "MODEL.TIMM.NAME", "resnet18")),
        (18, ("MODEL.RESNETS.STAGE_STRIDES", "1,2,2,2", *RESNET_18[2:6])),
        (50, ("MODEL.BACKBONE.NAME", "build_resnet_backbone", *RESNET_50)),
    ],
    ids=["stock", "timm", "paper", "stock 50"],
)
def test_torchvisions_weights_give_torchvisions_features(depth, backbone, tiny_config, tmp_path):
    network = torchvision_resnet(depth)
    torch.save(network.state_dict(), tmp_path / "weights.pth")
    last = ("MODEL.RESNETS.OUT_FEATURES", "res5") if "build" in backbone[1] else ()
    _, model, provenance = load_model(
        tiny_config(*backbone, *last, "MODEL.WEIGHTS", tmp_path / "weights.pth")
    )
    image = torch.randint(256, (1, 3, 64, 64))
    preprocess = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    expected = torch.nn.Sequential(*list(network.children())[:-2])(preprocess(image / 255))
    if "STRIDES" in backbone[0]:
        expected = torch.nn.functional.avg_pool2d(expected, 3, 1, 1)
    torch.testing.assert_close(model.eval().trunk(image), expected, rtol=1e-3, atol=1e-3)
    assert provenance.pretrained


def as_caffe2(network):
    """The names of the model zoo's R-50.pkl, which has no statistics."""
    blobs = {}
    for name, tensor in network.state_dict().items():
        if "running" in name or "batches" in name or name.startswith("fc"):
            continue
        name = re.sub(r"layer(\d)\.(\d+)", lambda m: f"res{int(m[1]) + 1}_{m[2]}", name)
        name = re.sub(
            r"\.(conv|bn)(\d)",
            lambda m: f"_branch2{'abc'[int(m[2]) - 1]}" + "_bn" * (m[1] == "bn"),
            name,
        )
        name = name.replace(".downsample.0", "_branch1").replace(".downsample.1", "_branch1_bn")
        name = name.replace("bn1", "res_conv1_bn").replace("bn.weight", "bn_s")
        blobs[name.replace(".weight", "_w").replace(".bias", "_b")] = 0.5 * tensor.numpy()
    return blobs


def test_fpn_starts_from_the_model_zoo_as_detectron2_would_start_it(tiny_config, tmp_path):
    (path := tmp_path / "R-50.pkl").write_bytes(pickle.dumps(as_caffe2(torchvision_resnet(50)), 2))
    settings = ("SUPERVISION.SOURCES", "fcn,box,mask", "MODEL.BACKBONE.FREEZE_AT", 5)
    short = ("SOLVER.MAX_ITER", 1, "DATASETS.MAX_PER_CLASS", 1)
    train(cfg := tiny_config(*FPN, *settings, *short, "MODEL.WEIGHTS", path))
    checkpoint = read_checkpoint(Path(cfg.OUTPUT_DIR) / "model_final.pth")
    assert checkpoint.provenance.pretrained and checkpoint.settings["INPUT.FORMAT"] == "BGR"
    _, model, _ = load_model(tiny_config(*FPN, "MODEL.WEIGHTS", checkpoint.path))
    ours = {name: value.clone() for name, value in model.backbone.bottom_up.state_dict().items()}
    for weight in model.parameters():
        weight.data.zero_()
    DetectionCheckpointer(model).load(str(path))
    torch.testing.assert_close(dict(model.backbone.bottom_up.state_dict()), ours, atol=2e-5, rtol=0)


def test_weights_of_another_depth_are_refused(tiny_config, tmp_path):
    torch.save(torchvision_resnet(34).state_dict(), tmp_path / "weights.pth")
    with pytest.raises(UserError, match=r"has no place.*MODEL\.RESNETS\.DEPTH"):
        train(tiny_config(*RESNET_18, "MODEL.WEIGHTS", tmp_path / "weights.pth"))
