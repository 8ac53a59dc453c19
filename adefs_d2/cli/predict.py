"""Label images, or given boxes in them, with a recogniser or with every head of a checkpoint."""

import argparse
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from adefs_d2.cli.arguments import at_least
from adefs_d2.cli.teach import add_shared_arguments, reading_options
from adefs_d2.common.errors import UserError
from adefs_d2.common.shards import Shard

if TYPE_CHECKING:
    from adefs_d2.recogniser.outputs import Totals


def box(text: str) -> tuple[float, float, float, float]:
    x, y, width, height = map(float, text.split(","))
    return x, y, width, height


def share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError("must be from 0 to 1")
    return float(text)


def shard(text: str) -> Shard:
    try:
        return Shard.parse(text)
    except UserError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recogniser", type=Path, help="from `adefs teach`, or a run's checkpoint (.pth)")
    add("inputs", type=Path, nargs="+", help="images, folders, or exports with boxes")
    add("--box", type=box, action="append", metavar="X,Y,W,H", help="a tight box; may be repeated")
    add("--output", type=Path, help="a .json or .csv file, or see --format (default: print)")
    add("--format", help="write labels instead: coco (a .json file); yolo, voc, labelme (a folder)")
    add("--pictures", type=Path, metavar="DIR", help="draw the predictions on copies of the images")
    add("--top-k", type=at_least(1), default=5, metavar="K", help="classes in --output (default 5)")
    add_unknown_argument(parser)
    add_dividing_arguments(parser)


def add_dividing_arguments(parser: argparse.ArgumentParser) -> None:
    """The shared arguments, for a command that can divide its photos."""
    help = "do only this part of the photos, from 1/N to N/N; outputs get it in their names"
    parser.add_argument("--shard", type=shard, metavar="I/N", help=help)
    add_shared_arguments(
        parser, "cpu, cuda (every GPU), cuda:N, or a list: cuda:0,cuda:2 (default: cuda if any)"
    )


def add_unknown_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--unknown-below",
        type=share,
        metavar="SHARE",
        help="the least familiarity for a label, and so about the share of known objects that "
        "are called unknown (default 0.05; 0 labels everything)",
    )


def unknown_below(args: argparse.Namespace) -> float:
    from adefs_d2.recogniser.predictions import UNKNOWN_BELOW

    return UNKNOWN_BELOW if args.unknown_below is None else args.unknown_below


def run(args: argparse.Namespace) -> None:
    from adefs_d2.recogniser.outputs import Outputs
    from adefs_d2.recogniser.predict_command import predict
    from adefs_d2.recogniser.predictions import WRITERS

    inputs = [args.recogniser, *args.inputs]
    outputs = Outputs(
        args.output, args.format, args.pictures, args.overwrite, inputs, WRITERS, args.shard
    )

    def show_totals(totals: "Totals") -> None:
        if args.output:
            count, unknown = totals.objects.total(), totals.objects[""]
            print(f"Wrote {outputs.file} (predictions: {count}, unknown: {unknown})")
            if unknown and outputs.format not in WRITERS:
                print("Unknown objects are not among its labels. --unknown-below 0 labels all.")
        if args.pictures:
            print(f"Wrote {args.pictures} (pictures: {totals.photos})")

    predict(
        args.recogniser,
        args.inputs,
        outputs,
        top_k=args.top_k,
        unknown_below=unknown_below(args),
        device=args.device,
        reading={"boxes": args.box, "shard": args.shard, **reading_options(args)},
        show=partial(print, flush=True),
        show_totals=show_totals,
    )
