"""Score a recogniser on labelled photos that it was not taught."""

import argparse
import json
from pathlib import Path

from adefs_d2.cli.find import add_min_score_argument
from adefs_d2.cli.predict import add_unknown_argument, unknown_below
from adefs_d2.cli.teach import add_shared_arguments, reading_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recogniser", type=Path, help="from `adefs teach`, or a run's checkpoint (.pth)")
    add("labelled", type=Path, help="an export, whose held-out splits are used, or class folders")
    add(
        "--output",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a .json file, or an .html page with pictures of the mistakes; may be repeated",
    )
    add("--json", action="store_true", help="print JSON in place of the table")
    add("--no-find", action="store_true", help="score only the labels of the given boxes: faster")
    add_min_score_argument(parser)
    add_unknown_argument(parser)
    add_shared_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from adefs_d2.recogniser.commands import evaluate

    evaluation = evaluate(
        args.recogniser,
        args.labelled,
        args.output,
        args.overwrite,
        args.device,
        unknown_below=unknown_below(args),
        find=not args.no_find,
        min_score=args.min_score,
        **reading_options(args),
    )
    if args.json:
        print(json.dumps(evaluation.as_dict(), indent=1))
    else:
        print(evaluation, *(f"Wrote {output}" for output in args.output), sep="\n")
