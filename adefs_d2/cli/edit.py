"""Remove or relabel a recogniser's examples, and rename, merge or remove its classes."""

import argparse
from functools import partial
from pathlib import Path

from adefs_d2.common.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recogniser", type=Path, help="from `adefs teach`; changed in place without --output")
    some = partial(add, action="extend", nargs="+", default=[])
    pair = partial(add, action="append", nargs=2, default=[])
    some("--remove", metavar="EXAMPLE", help="by id or name, as `adefs show` lists them")
    pair("--relabel", metavar=("EXAMPLE", "CLASS"), help="move it to a class, perhaps a new one")
    pair("--rename", metavar=("CLASS", "NAME"), help="call a class by another name")
    pair("--merge", metavar=("CLASS", "INTO"), help="move all of its examples to another class")
    some("--remove-class", metavar="CLASS", help="with all of its examples")
    add("--output", type=Path, metavar="FILE", help="write a copy, and leave the original")
    add("--overwrite", action="store_true", help="replace --output if it exists")


def run(args: argparse.Namespace) -> None:
    pairs = {flag: getattr(args, flag) for flag in ("relabel", "rename", "merge")}
    if not (args.remove or args.remove_class or any(pairs.values())):
        raise UserError("Name a change: --remove, --relabel, --rename, --merge or --remove-class.")
    for flag, given in pairs.items():
        if len(dict(given)) < len(given):
            raise UserError(f"--{flag} is given twice for one name. Keep one.")
    from adefs_d2.recogniser.commands import changing

    with changing(args.recogniser, args.output, args.overwrite, "cpu") as recogniser:
        changes = recogniser.edit(
            remove=args.remove,
            remove_classes=args.remove_class,
            **{flag: dict(given) for flag, given in pairs.items()},
        )
    written = f"Wrote {args.output or args.recogniser}"
    print(*changes, recogniser.show().summary(), written, sep="\n")
