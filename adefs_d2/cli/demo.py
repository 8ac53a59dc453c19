"""Build, train, fine-tune and predict, or teach and find, in a few minutes on generated scenes."""

import argparse
import shlex
import shutil
import statistics
import tempfile
from pathlib import Path

FOUND_CLASSES = "striped box with wheels", "dotted ball with legs", "plain cone with a window"
FINDING_SCENES, SHOTS, SEARCHED = 30, 5, 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    job = parser.add_mutually_exclusive_group()
    job.add_argument("--find", action="store_true", help="teach and find instead; downloads 250 MB")
    job.add_argument("--data", type=Path, help="real data, in place of generated scenes")
    parser.add_argument("--base-min", default="25", metavar="N", help="for --data (default 25)")
    parser.add_argument("--novel-min", default="7", metavar="N", help="for --data (default 7)")
    parser.add_argument("--output", type=Path, default=Path("output"), help="gets a new subfolder")


def run(args: argparse.Namespace) -> None:
    args.output.mkdir(parents=True, exist_ok=True)
    folder = args.output / Path(tempfile.mkdtemp(prefix="demo-", dir=args.output)).name
    if args.find:
        _teach_and_find(folder)
    else:
        _train_and_predict(args, folder)


def _teach_and_find(folder: Path) -> None:
    _write_finding_task(folder)
    recogniser, drawn = folder / "toys.safetensors", folder / "drawn"
    _show_and_run("teach", folder / "scenes" / "labelled.json", "--output", recogniser)
    outputs = "--output", folder / "found.json", "--pictures", drawn
    _show_and_run("find", recogniser, folder / "photos", *outputs)


def _write_finding_task(folder: Path) -> None:
    """The scenes that show most of the classes' members, bare, and five boxes of each in others."""
    from adefs_d2.scenes import generate_scenes
    from adefs_d2.sources import detection, open_photos, write_labels

    print(f"Generating scenes in {folder}.")
    generate_scenes(folder / "scenes", images=FINDING_SCENES, size=(480, 640))
    scenes = open_photos(folder / "scenes", "predict").read_all()
    scenes.sort(key=lambda scene: -sum(item.name in FOUND_CLASSES for item in scene.segments))
    (folder / "photos").mkdir()
    for number, scene in enumerate(scenes[:SEARCHED], start=1):
        shutil.copy(scene.source, folder / "photos" / f"{number}.jpg")
    wanted, labelled = dict.fromkeys(FOUND_CLASSES, SHOTS), []
    for scene in scenes[SEARCHED:]:
        boxes = []
        for item in scene.segments:
            if wanted.get(item.name):
                wanted[item.name] -= 1
                boxes.append(detection(item.name, item.box))
        labelled += [scene.with_segments(boxes)] if boxes else []
    write_labels(folder / "scenes" / "labelled.json", "coco", labelled, FOUND_CLASSES)


def _train_and_predict(args: argparse.Namespace, folder: Path) -> None:
    from adefs_d2.scenes import generate_scenes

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
