"""Label images, or given boxes in them, with a recogniser or with every head of a checkpoint."""

import argparse
from pathlib import Path

from adefs_d2.cli.arguments import at_least
from adefs_d2.cli.teach import add_shared_arguments


def box(text: str) -> tuple[float, float, float, float]:
    x, y, width, height = map(float, text.split(","))
    return x, y, width, height


def share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError("must be from 0 to 1")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recogniser", type=Path, help="from `adefs teach`, or a run's checkpoint (.pth)")
    add("inputs", type=Path, nargs="+", help="images, folders, or COCO JSON files with boxes")
    add("--box", type=box, action="append", metavar="X,Y,W,H", help="a tight box; may be repeated")
    add("--output", type=Path, metavar="FILE", help="a .json or .csv file (default: print)")
    add("--pictures", type=Path, metavar="DIR", help="draw the predictions on copies of the images")
    add("--top-k", type=at_least(1), default=5, metavar="K", help="classes in --output (default 5)")
    add(
        "--unknown-below",
        type=share,
        metavar="SHARE",
        help="the least familiarity for a label, and so about the share of known objects that "
        "are called unknown (default 0.05; 0 labels everything)",
    )
    add_shared_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from adefs_d2.recogniser.commands import predict
    from adefs_d2.recogniser.predictions import UNKNOWN_BELOW

    predict(
        args.recogniser,
        args.inputs,
        boxes=args.box,
        output=args.output,
        pictures=args.pictures,
        top_k=args.top_k,
        unknown_below=UNKNOWN_BELOW if args.unknown_below is None else args.unknown_below,
        device=args.device,
        image_folder=args.images,
        skip_damaged=args.skip_damaged,
        overwrite=args.overwrite,
    )
