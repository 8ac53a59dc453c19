"""List a recogniser's classes and examples, and those that look mislabelled."""

import argparse
import json
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recogniser", type=Path, help="from `adefs teach`")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the tables")


def run(args: argparse.Namespace) -> None:
    from adefs_d2.recogniser import Recogniser

    overview = Recogniser.load(args.recogniser, device="cpu").show()
    print(json.dumps(overview.as_dict(), indent=1) if args.json else overview)
