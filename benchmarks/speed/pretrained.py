"""The pretrained track from an empty cache, against the first release."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.speed.harness import Work, compare, report_ratio, samples

RELEASE, REPOSITORY = "997b6a3", Path(__file__).parents[2]


def _adefs(source: Path, *words: object, **environment: str) -> None:
    subprocess.run(
        [sys.executable, "-m", "adefs_d2", *map(str, words)],
        cwd=source,
        env=os.environ | environment | {"PYTHONPATH": str(source)},
        check=True,
        capture_output=True,
    )


def _train_and_evaluate(source: Path, benchmark: Path) -> Work:
    from huggingface_hub.constants import HF_HOME  # the weights need no new download

    def work() -> None:
        with tempfile.TemporaryDirectory() as folder:
            adefs = partial(_adefs, source, XDG_CACHE_HOME=folder, HF_HOME=HF_HOME)
            run = Path(folder) / "run"
            places = "DATASETS.ROOT", benchmark, "OUTPUT_DIR", run
            adefs("train", "--config-file", "configs/pretrained/dinov2_S.yaml", *places)
            weights = "MODEL.WEIGHTS", run / "model_final.pth"
            adefs("fewshot", "--config-file", run / "config.yaml", *weights)

    return work


def run(scratch: Path) -> None:
    (release := scratch / "release").mkdir()
    archive = subprocess.run(["git", "archive", RELEASE], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        raise FileNotFoundError(f"this copy lacks commit {RELEASE}")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=release, check=True)
    benchmark, splits = scratch / "ade", ("--split", "counts", "--base-min", 25, "--novel-min", 7)
    _adefs(release, "build", samples() / "ADE20K_2016_07_26", "--output", benchmark, *splits)
    before, now = compare(
        {
            f"commit {RELEASE}": partial(_train_and_evaluate, release, benchmark),
            "this version": partial(_train_and_evaluate, REPOSITORY, benchmark),
        },
        rounds=1,
        warm_up=0,
    ).values()
    report_ratio("train and evaluate", before, now)
