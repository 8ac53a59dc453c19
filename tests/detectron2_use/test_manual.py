"""Runs the Python examples of docs/detectron2.md in order, as they are written there."""

import re
from pathlib import Path

from detectron2.data import DatasetCatalog

REPOSITORY = Path(__file__).parents[2]


def test_the_examples_run(make_small_benchmark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("configs").symlink_to(REPOSITORY / "configs")
    Path("datasets").mkdir()
    Path("datasets/scenes").symlink_to(make_small_benchmark(images=60, base_min=8, novel_min=3))
    page, scope = (REPOSITORY / "docs/detectron2.md").read_text(), {}
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code, scope)
    assert Path("prediction.png").stat().st_size and "mine_val" in DatasetCatalog
    assert 0 <= scope["results"]["segm"]["AP"] <= 100
    assert scope["heads"].in_features == ["p2", "p3", "p4", "p5"]
