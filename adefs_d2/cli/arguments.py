"""Arguments that several commands share."""

import argparse
from collections.abc import Callable


def at_least(minimum: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}")
        return int(text)

    return whole_number


def add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "opts", nargs="*", metavar="KEY VALUE", help="config settings, such as DATASETS.ROOT DIR"
    )


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config-file",
        required=True,
        metavar="FILE",
        help="your own file, or a shipped one such as configs/paper/baseline_R18.yaml",
    )
    add_launch_arguments(parser)
    add_overrides(parser)


def add_launch_arguments(parser: argparse.ArgumentParser) -> None:
    """Detectron2's flags. Its own parser is not used, because importing it takes seconds."""
    parser.add_argument("--num-gpus", type=at_least(1), default=1, help="processes on each machine")
    parser.add_argument("--num-machines", type=at_least(1), default=1)
    parser.add_argument("--machine-rank", type=at_least(0), default=0)
    parser.add_argument("--dist-url", default="auto", help="tcp://HOST:PORT of machine 0")
