"""The `adefs` command: argument parsing only.

Each command imports its work when it runs, so that `--help` and the builder never load torch.
"""

import argparse
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from adefs_d2 import __version__
from adefs_d2.cli import (
    attention,
    browse,
    build,
    demo,
    edit,
    evaluate,
    export,
    fewshot,
    find,
    predict,
    report,
    reproduce,
    show,
    teach,
    train,
)
from adefs_d2.common.errors import UserError
from adefs_d2.common.plugins import load_plugins

COMMANDS = (
    demo,
    build,
    browse,
    train,
    fewshot,
    teach,
    predict,
    find,
    evaluate,
    show,
    edit,
    export,
    reproduce,
    report,
    attention,
)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="adefs", description="Recognise rare object categories from a few examples."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.add_argument(
            "--plugin",
            action="append",
            default=[],
            type=Path,
            metavar="FILE.py",
            help="run this file first, to register a supervision source, classifier or format",
        )
        command.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    args = make_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s")
    try:
        load_plugins(args.plugin)
        args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        sys.exit(128 + signal.SIGPIPE)
    except (UserError, OSError) as error:
        print(f"adefs: error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
