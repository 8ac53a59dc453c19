"""Three short trainings on generated scenes, each measured on base-val before and after."""

from pathlib import Path

import pytest
import torch

from adefs_d2.engine.curriculum import train
from adefs_d2.engine.validation import validate
from adefs_d2.engine.weights import load_model
from adefs_d2.fewshot.evaluation import FewShotEvaluation
from adefs_d2.modeling import RegionClassifier

SUPERVISED = {
    "top1": 80,
    "attributes_average_precision": 85,
    "parts_average_precision": 90,
    "hierarchy_accuracy": 80,
    "hierarchy_embedding_accuracy": 70,
    "scene_accuracy": 60,
    "box_iou": 60,  # the mean box scores 49
    "mask_iou": 55,
    "fcn_pixel_accuracy": 75,
    "stuff_pixel_accuracy": 75,
    "object_background_pixel_accuracy": 70,
}


@pytest.fixture(scope="module")
def learn(tiny_config):
    """The config, with the untrained and the trained model."""

    def run(sources, steps, *overrides):
        overrides = ["SUPERVISION.SOURCES", sources, "SOLVER.MAX_ITER", steps, *overrides]
        train(cfg := tiny_config(*overrides))
        weights = Path(cfg.OUTPUT_DIR) / "model_final.pth"
        trained = load_model(tiny_config(*overrides, "MODEL.WEIGHTS", weights))[1]
        torch.manual_seed(0)
        return (cfg, RegionClassifier(cfg, trained.labels)), (cfg, trained)

    return run


def test_supervised_sources_learn_and_the_trunk_transfers(learn, benchmark):
    sources = ["attributes", "parts", "hierarchy", "hierarchy_embedding", "scene", "box", "mask"]
    models = learn(
        [*sources, "fcn", "stuff", "object_background"],
        300,
        *["INPUT.MIN_SIZE_TRAIN", [96], "INPUT.MIN_SIZE_TEST", 96, "SOLVER.IMS_PER_BATCH", 8],
        *["MODEL.RESNETS.STEM_OUT_CHANNELS", 16, "SOLVER.BASE_LR", 0.03],
        *["SUPERVISION.HIERARCHY_EMBEDDING.WIDTH", 64, "SUPERVISION.MASK.WIDTH", 16],
        *["SUPERVISION.MASK.WEIGHT", 8.0, "SUPERVISION.HIERARCHY_EMBEDDING.WEIGHT", 1.0],
        *["FEWSHOT.SHOTS", [5], "FEWSHOT.TRIALS", 10, "FEWSHOT.TUNE", False],
    )
    before, after = (validate(*model, benchmark) for model in models)
    for metric, floor in SUPERVISED.items():
        assert before[metric] < floor < after[metric], metric
    before, after = (FewShotEvaluation(*m, benchmark).rows("novel_test", 0)[0] for m in models)
    assert after.top1 > before.top1 + 25


def test_self_supervised_sources_learn(learn, benchmark):
    models = learn(["rotation", "patch_location"], 200, "SUPERVISION.ROTATION.WEIGHT", 1.0)
    before, after = (validate(*model, benchmark) for model in models)
    assert before["rotation_accuracy"] < 40 and after["rotation_accuracy"] > 75
    assert before["patch_location_accuracy"] < 20 and after["patch_location_accuracy"] > 25


def test_the_pooling_mask_learns(learn, benchmark):
    models = learn(
        ["pooling_mask"],
        100,
        *["INPUT.VIEW", "region", "INPUT.REGION.SIZE", 64, "INPUT.REGION.MIN_WINDOW", 16],
        *["MODEL.ROI_HEADS.POOLING", "mask", "SOLVER.IMS_PER_BATCH", 8],
        *["SOLVER.OPTIMIZER", "adamw", "SOLVER.BASE_LR", 0.005],
    )
    before, after = (validate(*model, benchmark)["pooling_mask_iou"] for model in models)
    assert before < 25 and after > 40
