"""Runs the files and commands of docs/extending.md as they are written there."""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from adefs_d2.benchmark.folder import Benchmark

REPOSITORY = Path(__file__).parents[3]
PAGE = (REPOSITORY / "docs/extending.md").read_text()
FILES = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", PAGE, re.DOTALL))
TRAIN, FEWSHOT, BUILD = (
    shlex.split(text.replace("\\\n", ""))[1:]
    for text in re.findall(r"```console\n(.*?)```", PAGE, re.DOTALL)
)
SHORT = "SOLVER.MAX_ITER 40 INPUT.MIN_SIZE_TRAIN [64] INPUT.MIN_SIZE_TEST 64"
NARROW = "MODEL.RESNETS.STEM_OUT_CHANNELS 8 FEWSHOT.HOOK False FEWSHOT.TRIALS 2"


@pytest.fixture
def run(tmp_path):
    """In a new process, so that the plugins register nothing in this one."""
    for name, code in FILES.items():
        (tmp_path / name).write_text(code)

    def run(*arguments):
        command = [sys.executable, "-m", "adefs_d2", *arguments]
        environment = os.environ | {"PYTHONPATH": str(REPOSITORY)}
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)

    return run


def test_the_source_and_the_classifier(run, tmp_path, benchmark_folder):
    assert len(FILES["colour.py"].splitlines()) < 40
    (tmp_path / "datasets").mkdir()
    (tmp_path / "datasets/scenes").symlink_to(benchmark_folder)
    run(*TRAIN, *SHORT.split(), *NARROW.split())
    run(*FEWSHOT)
    benchmark, said = Benchmark(benchmark_folder), tmp_path / "said.json"
    photo = benchmark.image_path(benchmark.images[0])
    run(
        "predict", "output/colour/model_final.pth", photo, "--plugin", "colour.py", "--output", said
    )
    assert len(json.loads(said.read_text())[0]["colour"]) == 3
    results = json.loads((tmp_path / "output/colour/fewshot.json").read_text())
    assert results["settings"]["SUPERVISION.COLOUR.TOLERANCE"] == 0.15
    assert results["base_val"]["colour_close"] > 40
    rows = [row for row in results["results"] if row["classifier"] == "nearest"]
    assert len(rows) == 8 and sum(row["top1"] - 100 / row["ways"] for row in rows) > 0


def test_the_input_format(run, tmp_path, benchmark):
    def table(benchmark):
        names = {item.id: item.name for item in benchmark.categories}
        files = {image.id: Path(image.file_name).name for image in benchmark.images}
        return sorted(
            (files[item.image_id], names[item.category_id], *item.bbox)
            for item in benchmark.annotations
        )

    (photos := tmp_path / "photos").mkdir()
    for image in benchmark.images:
        shutil.copy(benchmark.image_path(image), photos)
    with (photos / "boxes.csv").open("w", newline="") as stream:
        header = ["file", "name", "x", "y", "width", "height"]
        csv.writer(stream).writerows([header, *table(benchmark)])
    run(*BUILD)
    assert table(Benchmark(tmp_path / "datasets/photos")) == table(benchmark)
