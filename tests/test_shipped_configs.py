import json
from collections import Counter

import pytest
from detectron2.config import get_cfg

from adefs_d2 import add_adefs_config
from adefs_d2.config import config_from_settings, load_config, settings_of
from adefs_d2.config.checks import is_episodic
from adefs_d2.config.files import SHIPPED, read_config
from adefs_d2.config.loading import TRAINER_SETTINGS
from adefs_d2.engine.curriculum import train
from adefs_d2.engine.evaluate import finetune_and_evaluate

CONFIGS = sorted(path.relative_to(SHIPPED).as_posix() for path in SHIPPED.rglob("*.yaml"))
NOTHING_TO_TRAIN = {"agam/ade_dinov2_S_plain.yaml"}  # a frozen trunk, and a head without weights
# Sizes and counts only: what a config is about stays as it is.
SMALL = {
    "MODEL.DEVICE": "cpu",
    "DATALOADER.NUM_WORKERS": 0,
    "DATASETS.MAX_PER_CLASS": 3,
    "INPUT.MIN_SIZE_TRAIN": [32],
    "INPUT.MIN_SIZE_TEST": 32,
    "INPUT.REGION.SIZE": 32,
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 4,
    "MODEL.TIMM.PRETRAINED": False,
    "SUPERVISION.MASK.WIDTH": 4,
    "SOLVER.MAX_ITER": 1,
    "SOLVER.WARMUP_ITERS": -1,
    "SOLVER.IMS_PER_BATCH": 2,
    "EPISODES.WAYS": 2,
    "EPISODES.QUERIES": 1,
    "EPISODES.PER_BATCH": 1,
    "FEWSHOT.HOOK": False,
    "FEWSHOT.SPLITS": ["novel_test"],
    "FEWSHOT.SHOTS": [1],
    "FEWSHOT.TRIALS": 1,
    "FEWSHOT.TUNE": False,
    "FEWSHOT.BASE_PER_CLASS": 2,
    "FEWSHOT.LEARNING_STEPS": 1,
}


@pytest.fixture(scope="module")
def small_benchmark(make_small_benchmark):
    return make_small_benchmark(images=30, base_min=5, novel_min=3)


@pytest.mark.parametrize("name", CONFIGS)
def test_config_trains_and_evaluates(name, small_benchmark, tmp_path, request):
    shipped = load_config(SHIPPED / name)
    settings = settings_of(shipped) | SMALL
    settings |= {"DATASETS.ROOT": str(small_benchmark), "OUTPUT_DIR": str(tmp_path)}
    settings["EPISODES.TEST_COUNT"] = min(shipped.EPISODES.TEST_COUNT, 2)
    if shipped.MODEL.WEIGHTS:  # the model zoo's, which is not downloaded here
        settings |= {"MODEL.WEIGHTS": "", "MODEL.RESNETS.NORM": "BN", "MODEL.FPN.OUT_CHANNELS": 8}
        settings |= {"MODEL.RESNETS.RES2_OUT_CHANNELS": 8, "MODEL.RESNETS.WIDTH_PER_GROUP": 2}
    if timm_name := shipped.MODEL.TIMM.NAME:
        settings["MODEL.TIMM.NAME"] = "test_vit" if "vit" in timm_name else "test_resnet"
    if shipped.MODEL.ENCODERS:
        settings["MODEL.ENCODERS"] = [request.getfixturevalue("tiny_siglip")]
    if name in NOTHING_TO_TRAIN:
        weights = {"FEWSHOT.ALLOW_UNTRAINED": True}  # the stand-in trunk is not pretrained
    else:
        train(config_from_settings(settings))
        weights = {"MODEL.WEIGHTS": str(tmp_path / "model_final.pth")}
    finetune_and_evaluate(config_from_settings(settings | weights))

    rows = json.loads((tmp_path / "fewshot.json").read_text())["results"]
    expected = {*shipped.FEWSHOT.CLASSIFIERS, *[shipped.EPISODES.HEAD] * is_episodic(shipped)}
    assert expected <= {row["classifier"] for row in rows}
    assert any(row["protocol"] == "all_classes" for row in rows) == shipped.FEWSHOT.ALL_CLASSES
    assert all(0 <= row["top1"] <= row["top5"] <= 100 for row in rows)


def test_each_config_has_an_output_folder_of_its_own():
    names = [name for name in CONFIGS if not name.startswith("demo/")]
    folders = Counter(read_config(SHIPPED / name).get("OUTPUT_DIR") for name in names)
    assert [folder for folder, count in folders.items() if count > 1] == []


def test_detectron2_reads_each_config_as_the_commands_do():
    for name in CONFIGS:
        cfg = get_cfg()
        add_adefs_config(cfg)
        cfg.merge_from_file(SHIPPED / name)
        theirs, ours = settings_of(cfg), settings_of(load_config(SHIPPED / name))
        differing = {key for key, value in ours.items() if theirs[key] != value}
        assert differing <= {"MODEL.DEVICE", *TRAINER_SETTINGS} - set(read_config(SHIPPED / name))
