"""Find, outline and count a recogniser's classes in photos that have no boxes."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from adefs_d2.cli.predict import add_dividing_arguments, share
from adefs_d2.cli.teach import reading_options

if TYPE_CHECKING:
    from adefs_d2.recogniser.outputs import Totals


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recogniser", type=Path, help="from `adefs teach`, or a run's checkpoint (.pth)")
    add("inputs", type=Path, nargs="+", help="images, folders, or exports")
    add("--output", type=Path, help="a .json (COCO), .csv or .jsonl file (default: print)")
    add("--format", help="yolo, voc or labelme: --output is then a folder")
    add("--counts", type=Path, metavar="FILE.csv", help="a row for each photo, a column a class")
    add("--pictures", type=Path, metavar="DIR", help="draw the finds on copies of the photos")
    add_min_score_argument(parser)
    add_dividing_arguments(parser)


def add_min_score_argument(parser: argparse.ArgumentParser) -> None:
    help = "the least score of a find, from 0 to 1; lower it for more finds (default 0.15)"
    parser.add_argument("--min-score", type=share, metavar="SCORE", help=help)


def run(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from adefs_d2.recogniser.find_command import find
    from adefs_d2.recogniser.finds import WRITERS, counts_in_words
    from adefs_d2.recogniser.outputs import Outputs

    inputs = [args.recogniser, *args.inputs]
    is_coco = args.output and args.output.suffix.lower() == ".json"
    format = args.format or ("coco" if is_coco else None)
    outputs = Outputs(
        args.output, format, args.pictures, args.overwrite, inputs, WRITERS, args.shard
    )
    counts = args.counts and outputs.own(args.counts)

    def show(text: str) -> None:
        with tqdm.external_write_mode():  # above the progress bar
            print(text, flush=True)

    def show_totals(totals: "Totals") -> None:
        print(f"In all (photos: {totals.photos:,}): {counts_in_words(totals.objects)}")
        for path in filter(None, (outputs.file, counts, args.pictures)):
            print(f"Wrote {path}")

    find(
        args.recogniser,
        args.inputs,
        outputs,
        counts=counts,
        min_score=args.min_score,
        device=args.device,
        reading={"shard": args.shard, **reading_options(args)},
        show=show,
        show_totals=show_totals,
    )
