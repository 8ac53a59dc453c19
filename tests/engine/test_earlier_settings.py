"""What the shipped configs do as the papers' authors did, and what older files keep."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.modeling import build_backbone, build_model

from adefs_d2.config import load_config, with_settings
from adefs_d2.config.files import SHIPPED, flatten
from adefs_d2.data.framing import Framing
from adefs_d2.engine.curriculum import train
from adefs_d2.engine.weights import load_model
from adefs_d2.modeling.earlier_settings import MODEL_CHANGES, TRAINING_CHANGES

CPU = ["MODEL.DEVICE", "cpu"]
AGAM = "configs/agam/cub_conv4_protonet.yaml"


def test_agam_tests_on_the_centre_of_the_squashed_image():
    framing = Framing.from_config(load_config(AGAM, CPU), training=False)
    view = framing.region_view(torch.tensor([0.0, 0, 460, 276]), 276, 460, np.random.default_rng())
    assert view.window == pytest.approx((4 * 5, 4 * 3, 88 * 5, 88 * 3), abs=0.02)


@pytest.mark.parametrize(
    ("config", "fan", "mean"),
    [("paper/baseline_R10", 3 * 49, 123.675), ("agam/cub_resnet12_protonet", 64 * 9, 120.4)],
)
def test_trunks_start_as_the_authors_do(config, fan, mean):
    trunk = build_backbone(load_config(f"configs/{config}.yaml", CPU))
    assert next(trunk.parameters()).std().item() == pytest.approx((2 / fan) ** 0.5, rel=0.08)
    assert trunk.mean[0].item() == pytest.approx(mean)


def test_each_listed_change_is_in_a_shipped_config():
    names = ["stuff", "object_background"]
    configs = [load_config(SHIPPED / f"paper/{name}_R18.yaml", CPU) for name in names]
    shipped = [flatten(cfg) for cfg in [*configs, load_config(AGAM, CPU)]]
    for key, (_, now) in (MODEL_CHANGES | TRAINING_CHANGES).items():
        assert any(settings[key] == now for settings in shipped), key


def test_an_older_checkpoint_keeps_its_heads_and_its_crop(tiny_config):
    sources = ["SUPERVISION.SOURCES", ["stuff"], "SOLVER.MAX_ITER", 1]
    train(cfg := tiny_config(*sources, "INPUT.REGION.SHAPE", "inner_square"))
    today = {"SUPERVISION.STUFF.MAX_STUFF_CLASSES": 1000, "INPUT.REGION.SHAPE": "box"}
    today["MODEL.WEIGHTS"] = f"{cfg.OUTPUT_DIR}/model_final.pth"
    for model in (load_model(with_settings(cfg, today))[1], build_model(with_settings(cfg, today))):
        assert model.sources["stuff"].settings.MAX_STUFF_CLASSES == 35
        assert model.test_mapper.framing.window_shape == "inner_square"


def test_building_a_model_reads_its_weights_once(tiny_config, tiny_run, monkeypatch):
    cfg, read, load = tiny_config("MODEL.WEIGHTS", tiny_run / "model_final.pth"), [], torch.load
    monkeypatch.setattr(torch, "load", lambda path, **rest: read.append(path) or load(path, **rest))
    build_model(cfg)
    assert read == [tiny_run / "model_final.pth"]


def test_later_stages_are_shorter_except_in_an_older_run(tiny_config):
    settings = ["SUPERVISION.SOURCES", ["rotation"], "SUPERVISION.CURRICULUM", True]
    settings += ["SOLVER.MAX_ITER", 0, "SOLVER.EPOCHS", 0.12, "SOLVER.LATER_EPOCHS_SHARE", 2 / 3]
    train(cfg := tiny_config(*settings))
    folder = Path(cfg.OUTPUT_DIR)
    final = folder / "model_final.pth"
    first = torch.load(folder / "stages/0_classification/model_final.pth")["iteration"] + 1
    assert (first, torch.load(final)["iteration"] + 1) == (6, 4)

    record = json.loads((folder / "run.json").read_text())
    del record["settings"]["SOLVER.LATER_EPOCHS_SHARE"]
    record["settings"]["SUPERVISION.ROTATION.WEIGHT"] = 10.0
    (folder / "run.json").write_text(json.dumps(record))
    final.unlink()
    train(cfg, resume=True)
    resumed = torch.load(final)
    assert (resumed["iteration"] + 1, resumed["settings"]["SUPERVISION.ROTATION.WEIGHT"]) == (6, 10)
