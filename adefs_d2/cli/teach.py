"""Make a recogniser from a few examples of each class, or add to one."""

import argparse
from pathlib import Path
from typing import Any

from adefs_d2.cli.arguments import at_least
from adefs_d2.cli.build import add_label_arguments
from adefs_d2.common.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("examples", type=Path, help="a labelling tool's export, or a folder of class folders")
    add("--output", type=Path, metavar="FILE", help="the recogniser, such as birds.safetensors")
    add("--shots", type=at_least(1), metavar="K", help="draw K examples of each class")
    add("--seed", type=at_least(0), default=0, help="of that draw")
    add(
        "--preset",
        choices=("default", "accurate", "predict-only"),
        help="the networks for `adefs find` (with --weights or --config-file, none unless given)",
    )
    model = parser.add_mutually_exclusive_group().add_argument
    model("--add-to", type=Path, metavar="FILE", help="extend this one; in place without --output")
    model("--weights", type=Path, metavar="FILE", help="a checkpoint of `adefs train`")
    model("--config-file", type=Path, metavar="FILE", help="a pretrained trunk (default: DINOv2-S)")
    add_shared_arguments(parser)


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    """Those of every command that runs a recogniser on photos."""
    add_label_arguments(parser)
    add = parser.add_argument
    add("--device", help="cpu, cuda or cuda:N (default: cuda if there is one)")
    add("--skip-damaged", action="store_true", help="list unusable images and go on without them")
    add("--overwrite", action="store_true", help="replace outputs that exist")


def reading_options(args: argparse.Namespace) -> dict[str, Any]:
    """The shared arguments that `open_photos` takes."""
    return {
        "image_folder": args.images,
        "boxes_on": args.boxes_on,
        "skip_damaged": args.skip_damaged,
    }


def run(args: argparse.Namespace) -> None:
    if not (args.output or args.add_to):
        raise UserError("Name the recogniser with --output FILE.safetensors, or use --add-to.")
    if args.preset and args.add_to:
        raise UserError("--add-to keeps the recogniser's preset. For another, teach anew.")
    from adefs_d2.recogniser.commands import changing, teach

    options = {"shots": args.shots, "seed": args.seed, **reading_options(args)}
    if args.add_to:
        with changing(args.add_to, args.output, args.overwrite, args.device) as recogniser:
            added = recogniser.add(args.examples, **options)
        print(f"New examples: {added}")
    else:
        options |= {"weights": args.weights, "config": args.config_file, "device": args.device}
        recogniser = teach(
            args.examples, args.output, args.overwrite, preset=args.preset, **options
        )
    print(f"{recogniser.show().summary()}\nWrote {args.output or args.add_to}")
