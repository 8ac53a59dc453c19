"""Draw a benchmark's regions, crop boxes and label maps, with a page that shows them."""

import argparse
from pathlib import Path

from adefs_d2.cli.arguments import at_least

SPLITS = ("base", "base_train", "base_val", "novel_val", "novel_test")
SIZES = (240, 320, 480, 640, 960, 1280)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("benchmark", type=Path, help="a folder from `adefs build`")
    add("--output", type=Path, required=True, metavar="DIR", help="gets index.html and pictures/")
    add("--split", action="append", default=[], choices=SPLITS, help="only these; repeatable")
    add(
        "--class",
        action="append",
        default=[],
        dest="classes",
        metavar="NAME",
        help="only this name, synonym or id; repeatable",
    )
    add("--limit", type=at_least(0), default=60, metavar="N", help="images (default 60; 0 for all)")
    add("--size", type=int, default=480, choices=SIZES, help="pixels of a panel (default 480)")
    add("--images", type=Path, metavar="DIR", help="where the images are, if they have moved")


def run(args: argparse.Namespace) -> None:
    from adefs_d2.benchmark.folder import Benchmark
    from adefs_d2.visualize.browse import browse

    drawn, matching = browse(
        Benchmark(args.benchmark, args.images),
        args.output,
        splits=args.split,
        classes=args.classes,
        limit=args.limit,
        size=args.size,
    )
    print(f"Drew {drawn:,} of {matching:,} images. Open {args.output / 'index.html'}")
