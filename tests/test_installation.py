"""The whole job from a wheel, outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]


def test_an_installed_wheel_does_both_jobs(scenes, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("adefs_d2", "configs"):
        shutil.copytree(REPOSITORY / name, source / name, ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY / name, source)
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--target", site, source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    shutil.rmtree(source)

    def files(folder):
        return {p.relative_to(folder) for p in folder.rglob("*.*") if p.suffix != ".pyc"}

    assert files(REPOSITORY / "adefs_d2") <= files(site / "adefs_d2")
    assert files(REPOSITORY / "configs") == files(site / "adefs_d2" / "shipped_configs")

    def adefs(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        subprocess.run(
            [site / "bin" / "adefs", *arguments], cwd=tmp_path, env=environment, check=True
        )

    adefs("build", scenes, "--output", "benchmark", "--base-min", "25", "--novel-min", "7")
    settings = ["--config-file", "configs/demo/scenes.yaml", "DATASETS.ROOT", "benchmark"]
    settings += ["SOLVER.MAX_ITER", "2", "FEWSHOT.CLASSIFIERS", "ridge", "OUTPUT_DIR", "run"]
    adefs("train", *settings)
    adefs("fewshot", *settings, "MODEL.WEIGHTS", "run/model_final.pth")
    rows = json.loads((tmp_path / "run" / "fewshot.json").read_text())["results"]
    assert {(row["split"], row["ways"]) for row in rows} == {("novel_val", 6), ("novel_test", 12)}
    # A commit would be recorded if the checkout's code had run instead.
    assert json.loads((tmp_path / "run" / "run.json").read_text())["commit"] is None

    adefs("demo", "--find", "--output", "demo")
    [folder] = (tmp_path / "demo").iterdir()
    found = json.loads((folder / "found.json").read_text())
    assert {item["category_id"] for item in found["annotations"]} == {1, 2, 3}
    assert len(list((folder / "drawn").glob("*.jpg"))) == 3
