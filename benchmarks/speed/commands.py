"""What users wait for: the commands and their Python calls, on 1 image and on 1,000."""

import contextlib
import io
import itertools
import tempfile
from functools import partial
from pathlib import Path

from adefs_d2.cli import main
from adefs_d2.scenes import generate_scenes
from benchmarks.speed.harness import Work, command, compare, samples

MANY = 1000


def _call(arguments: list[object], in_process: bool) -> Work:
    """In process, the modules are imported beforehand, as in a program that has started."""
    if not in_process:
        return command("-m", "adefs_d2", *arguments)
    for module in ("timm", "adefs_d2.recogniser.commands", "adefs_d2.visualize.report"):
        __import__(module)

    def work() -> None:
        with tempfile.TemporaryDirectory() as output, contextlib.redirect_stdout(io.StringIO()):
            main([str(word).replace("OUT", output) for word in arguments])

    return work


def _examples(folder: Path, count: int) -> Path:
    """Distinct files of real photographs, in two to ten classes."""
    photographs = itertools.cycle(sorted((samples() / "CUB_200_2011").glob("images/*/*.jpg")))
    for number, photograph in zip(range(count), photographs, strict=False):
        path = folder / f"class{number % 10}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(photograph.read_bytes() + bytes(number))
    return folder


def _evaluated_scenes(folder: Path) -> tuple[Path, Path]:
    generate_scenes(folder / "scenes", images=MANY, size=(480, 640))
    benchmark, run = folder / "benchmark", folder / "run"
    main(["build", f"{folder}/scenes", "--output", str(benchmark), "--base-min", "125"])
    settings = ["DATASETS.ROOT", str(benchmark), "OUTPUT_DIR", str(run)]
    main(
        ["fewshot", "--config-file", "demo/scenes.yaml", *settings, "FEWSHOT.ALLOW_UNTRAINED", "1"]
    )
    return benchmark, run


def run(scratch: Path) -> None:
    compare({"adefs --help": partial(_call, ["--help"], False)}, rounds=9)
    few, many = _examples(scratch / "few", 2), _examples(scratch / "many", MANY)
    recogniser = scratch / "few.safetensors"
    teaching = ["--output", "OUT/r.safetensors", "--preset", "predict-only"]
    with contextlib.redirect_stdout(io.StringIO()):
        main(["teach", str(few), "--output", str(recogniser), "--preset", "predict-only"])
        benchmark, results = _evaluated_scenes(scratch)
    for name, arguments in {
        "teach, 2 images": ["teach", few, *teaching],
        "teach, 1,000": ["teach", many, *teaching],
        "predict, 1 image": ["predict", recogniser, few / "class0" / "0.jpg"],
        "predict, 1,000": ["predict", recogniser, many, "--output", "OUT/labels.csv"],
        "browse, 1 image": ["browse", benchmark, "--output", "OUT/b", "--limit", 1],
        "browse, 1,000": ["browse", benchmark, "--output", "OUT/b", "--limit", MANY],
        "report, a run on 1,000": ["report", results, "--output", "OUT/r"],
    }.items():
        contenders = {
            f"{name}, command": partial(_call, arguments, False),
            f"{name}, Python": partial(_call, arguments, True),
        }
        compare(contenders, rounds=1 if "1,000" in name else 3, warm_up=0)
