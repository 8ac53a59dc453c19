"""Turn run folders into one HTML page, with Markdown and CSV."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        nargs="+",
        type=Path,
        metavar="RUN",
        help="a folder with a fewshot.json in it or below it; the first run is the reference",
    )
    parser.add_argument(
        "--output", type=Path, metavar="DIR", help="default: `report` in the first folder"
    )
    parser.add_argument(
        "--benchmark",
        action="append",
        default=[],
        type=Path,
        metavar="DIR",
        help="a benchmark folder of the runs, if it has moved",
    )
    parser.add_argument("--images", type=Path, metavar="DIR", help="the images, if they have moved")


def run(args: argparse.Namespace) -> None:
    from adefs_d2.visualize.report import write_report

    first = args.runs[0]
    output = args.output or (first.parent if first.is_file() else first) / "report"
    page = write_report(args.runs, output, args.benchmark, args.images)
    print(f"Wrote {page}, with Markdown and CSV beside it.")
