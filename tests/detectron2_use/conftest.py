from pathlib import Path

import pytest
from detectron2.config import get_cfg

from adefs_d2 import add_adefs_config
from adefs_d2.config.files import SHIPPED
from adefs_d2.engine.curriculum import train
from adefs_d2.engine.evaluate import finetune_and_evaluate

ALL_HEADS = ("fcn", "attributes", "hierarchy", "parts", "scene", "box", "mask")


@pytest.fixture
def stock_config(tmp_path):
    """A tiny config made with Detectron2's own calls alone, from KEY, VALUE pairs."""

    def make(*overrides, file=Path(__file__).parents[1] / "tiny.yaml"):
        cfg = get_cfg()
        add_adefs_config(cfg)
        cfg.merge_from_file(SHIPPED / "Base-ADEFS.yaml")
        cfg.merge_from_file(file)
        cfg.merge_from_list(["MODEL.DEVICE", "cpu", "OUTPUT_DIR", str(tmp_path), *overrides])
        return cfg

    return make


@pytest.fixture(scope="session")
def all_heads_run(tiny_config):
    """The folder of a short run with a head of each kind, fine-tuned too."""
    settings = ("SUPERVISION.SOURCES", ALL_HEADS, "SOLVER.MAX_ITER", 30, "FEWSHOT.SHOTS", 5)
    folder = Path((cfg := tiny_config(*settings)).OUTPUT_DIR)
    train(cfg)
    paths = ("OUTPUT_DIR", folder, "MODEL.WEIGHTS", folder / "model_final.pth")
    finetune_and_evaluate(tiny_config(*settings, *paths))
    return folder
