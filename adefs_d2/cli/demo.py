"""Build, train, fine-tune and predict in a few minutes, on generated scenes or on your data."""

import argparse
import shlex
import statistics
import tempfile
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, help="real data, in place of generated scenes")
    parser.add_argument("--base-min", default="25", metavar="N", help="for --data (default 25)")
    parser.add_argument("--novel-min", default="7", metavar="N", help="for --data (default 7)")
    parser.add_argument("--output", type=Path, default=Path("output"), help="gets a new subfolder")


def run(args: argparse.Namespace) -> None:
    from adefs_d2.scenes import generate_scenes

    args.output.mkdir(parents=True, exist_ok=True)
    folder = args.output / Path(tempfile.mkdtemp(prefix="demo-", dir=args.output)).name
    if args.data:
        source, config = args.data, "configs/demo/real.yaml"
        minimums = args.base_min, args.novel_min
    else:
        source, config, minimums = folder / "scenes", "configs/demo/scenes.yaml", ("50", "15")
        print(f"Generating scenes in {source}. They are drawings in ADE20K's format, not ADE20K.")
        generate_scenes(source)
    benchmark, output = folder / "benchmark", folder / "run"
    split = ["--split", "counts", "--base-min", minimums[0], "--novel-min", minimums[1]]
    settings = ["--config-file", config, "DATASETS.ROOT", benchmark, "OUTPUT_DIR", output]
    _show_and_run("build", source, "--output", benchmark, *split)
    _show_and_run("train", *settings)
    _show_and_run("fewshot", *settings, "MODEL.WEIGHTS", output / "model_final.pth")
    photo, boxes = _example(benchmark)
    flags = [word for box in boxes for word in ("--box", ",".join(map(str, box)))]
    pictures = ["--pictures", folder / "pictures", "--output", folder / "predictions.json"]
    _show_and_run("predict", output / "model_fewshot.pth", photo, *flags, *pictures)
    print(f"\nWhat every head says about one photo: {next((folder / 'pictures').glob('*.jpg'))}")


def _show_and_run(*command: object) -> None:
    from adefs_d2.cli import main

    arguments = list(map(str, command))
    print(f"\n$ adefs {shlex.join(arguments)}", flush=True)
    main(arguments)


def _example(folder: Path) -> tuple[Path, list[tuple[int, ...]]]:
    """The photo with the most novel-test objects, and a few of their tight boxes."""
    from adefs_d2.benchmark.folder import Benchmark

    benchmark = Benchmark(folder)
    regions = benchmark.regions[benchmark.regions_in("novel_test")]
    image = statistics.mode(regions["image"].tolist())
    boxes = regions["box"][regions["image"] == image][:4].tolist()
    return benchmark.image_path(benchmark.images[image]), list(map(tuple, boxes))
