"""Turn ADE20K, COCO, LVIS, CUB, SUN or your own labels into a benchmark folder."""

import argparse
import os
from pathlib import Path

from adefs_d2.cli.arguments import at_least


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, help="the dataset's folder, or a split or label file in it")
    add("--output", type=Path, required=True, metavar="DIR")
    add("--split", choices=["paper", "counts"], help="default: paper where one is published")
    add("--split-file", type=Path, metavar="CSV", help="your own split: columns name,split")
    add("--paper-files", type=Path, metavar="DIR", help="a local copy of the authors' class lists")
    add("--base-min", type=at_least(1), metavar="N", help="regions for a base class (default 100)")
    add("--novel-min", type=at_least(1), metavar="N", help="regions for a novel class (default 15)")
    add("--novel-val", type=at_least(0), metavar="N", help="classes (default: 100 of each 293)")
    add("--seed", type=at_least(0), default=0)
    add("--workers", type=at_least(0), default=os.cpu_count() or 1)
    add_label_arguments(parser)
    add("--instances", action="store_true", help="ADE: annotated objects, not connected components")
    add("--attributes", type=Path, metavar="CSV", help="your own table: columns name,attributes")
    add("--senses", type=Path, metavar="CSV", help="WordNet overrides: columns name,synset")
    add("--merge", type=Path, metavar="CSV", help="classes to join: columns name,into")
    add("--box-crop", action="store_true", help="CUB: crop each image to its bird")
    add("--image-attributes", action="store_true", help="CUB: attributes of images, not of classes")
    add("--skip-damaged", action="store_true", help="leave damaged images out, and record that")
    add("--overwrite", action="store_true", help="replace the benchmark in DIR")


def add_label_arguments(parser: argparse.ArgumentParser) -> None:
    """Those of every command that reads label files."""
    add = parser.add_argument
    add("--images", type=Path, metavar="DIR", help="the images, if they are not near their labels")
    add(
        "--boxes-on",
        choices=["upright", "stored"],
        help="for photos that an EXIF tag turns: the pixels that the labels were drawn on "
        "(default: decided from the labels)",
    )


def run(args: argparse.Namespace) -> None:
    from adefs_d2.benchmark.build import BuildOptions, build_benchmark
    from adefs_d2.sources import SourceOptions

    options = BuildOptions(
        split=args.split,
        split_file=args.split_file,
        base_min=args.base_min,
        novel_min=args.novel_min,
        novel_val=args.novel_val,
        seed=args.seed,
        workers=args.workers,
        instances=args.instances,
        attributes=args.attributes,
        senses=args.senses,
        merge=args.merge,
        skip_damaged=args.skip_damaged,
        overwrite=args.overwrite,
        source=SourceOptions(
            args.images, args.paper_files, args.box_crop, args.image_attributes, args.boxes_on
        ),
    )
    print(build_benchmark(args.source, args.output, options))
