"""Write a recogniser as ONNX, for any image size and number of boxes."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recogniser", type=Path, help="from `adefs teach`, or a run's checkpoint (.pth)")
    add("--output", type=Path, required=True, metavar="FILE.onnx")
    add("--overwrite", action="store_true", help="replace the file if it exists")


def run(args: argparse.Namespace) -> None:
    from adefs_d2.recogniser.commands import export

    export(args.recogniser, args.output, args.overwrite)
    print(f"Wrote {args.output}")
