import pytest

from adefs_d2.common.errors import UserError
from adefs_d2.config import config_from_settings, load_config, settings_of

CLEAN = "_BASE_: configs/paper/baseline_R18.yaml\nSOLVER:\n  BASE_LR: 0.001\n  EPOCHS: 2\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("0.001", "1e-3").replace(": 2", ': "2"').encode(),
        b"_BASE_: [paper/baseline_R18.yaml]\nSOLVER.BASE_LR: 0.001\nSOLVER.EPOCHS: 2.0",
    ],
)
def test_a_file_as_people_save_it_gives_the_same_config(tmp_path, content):
    (tmp_path / "clean.yaml").write_text(CLEAN)
    (tmp_path / "saved é.yaml").write_bytes(content)
    cfg = load_config(tmp_path / "saved é.yaml")
    assert cfg == load_config(tmp_path / "clean.yaml")
    assert (cfg.SOLVER.BASE_LR, cfg.TEST.EVAL_PERIOD) == (0.001, 2500)


@pytest.mark.parametrize("text", ["fcn,box", "[fcn, box]", '("fcn", "box")', "['fcn','box',]"])
def test_lists_on_the_command_line(text):
    cfg = load_config("configs/fast/R18.yaml", ["SUPERVISION.SOURCES", text, "OUTPUT_DIR=2024"])
    assert (cfg.SUPERVISION.SOURCES, cfg.OUTPUT_DIR) == (("fcn", "box"), "2024")


def test_stored_settings_give_the_config_back():
    cfg = load_config("configs/fast/R18.yaml", ["INPUT.MIN_SIZE_TRAIN", "256"])
    assert cfg.INPUT.MIN_SIZE_TRAIN == (256,)
    assert config_from_settings(settings_of(cfg)) == cfg


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("SOLVER: {BASELR: 1}", "Did you mean SOLVER.BASE_LR"),
        ("SOLVER:\n  BASE_LR: 0,1", "SOLVER.BASE_LR must be a number"),
        ("SOLVER: {BASE_LR: .nan}", "SOLVER.BASE_LR must be a number"),
        ("SOLVER: {MAX_ITER: 1.5}", "must be a whole number"),
        ("SOLVER: {IMS_PER_BATCH: 0}", "at least 1"),
        ("SOLVER: {BASE_LR: 1}\nSOLVER: {EPOCHS: 1}", "SOLVER is set twice"),
        ("SOLVER:\n\tBASE_LR: 1", "line 2"),
        ("SUPERVISION: {SOURCES: [fnc]}", "Choose from: attributes"),
        ("SUPERVISION: {SOURCES: [fcn, fcn]}", "twice"),
        ("SUPERVISION: {FCN: {SHARE: 20}}", "from 0 to 1"),
        ("MODEL: {RESNETS: {DEPTH: 50}}", "10, 18, 34"),
        ("MODEL: {DEVICE: 'cuda:99'}", "this machine lacks"),
        ("MODEL: {AGAM: {ENABLED: True}}", "EpisodicROIHeads"),
        ("MODEL: {ROI_HEADS: {POOLING: mask}}", "INPUT.VIEW region"),
        ("_BASE_: absent.yaml", "absent.yaml does not exist"),
        ("_BASE_: own.yaml", "its own _BASE_"),
        ("- a list", "must hold lines"),
        ("", "must hold lines"),
    ],
)
def test_a_mistake_names_its_cause(tmp_path, content, cause):
    (tmp_path / "own.yaml").write_text(content)
    with pytest.raises(UserError, match=cause):
        load_config(tmp_path / "own.yaml")


def test_a_strangers_config_runs_no_code(tmp_path):
    touched = tmp_path / "touched"
    (tmp_path / "base.yaml").write_text(f"SEED: !!python/object/apply:os.mkdir ['{touched}']")
    (tmp_path / "own.yaml").write_text("_BASE_: base.yaml")
    with pytest.raises(UserError, match=r"base\.yaml is not plain"):
        load_config(tmp_path / "own.yaml")
    assert not touched.exists()


def test_a_detectron2_key_that_has_no_effect_is_named(caplog):
    load_config("configs/fast/R18.yaml", ["MODEL.RPN.NMS_THRESH", "0.5"])
    assert "MODEL.RPN.NMS_THRESH" in caplog.text
