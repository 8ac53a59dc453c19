"""Make a recogniser from a few examples of each class, or add to one."""

import argparse
from pathlib import Path
from typing import Any

from adefs_d2.cli.arguments import at_least
from adefs_d2.cli.build import add_label_arguments
from adefs_d2.common.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "examples",
        type=Path,
        nargs="?",
        help="a labelling tool's export, or a folder of class folders",
    )
    add("--output", type=Path, metavar="FILE", help="the recogniser, such as birds.safetensors")
    add("--shots", type=at_least(1), metavar="K", help="draw K examples of each class")
    add("--seed", type=at_least(0), default=0, help="of that draw")
    add(
        "--preset",
        choices=("default", "accurate", "predict-only"),
        help="the networks for `adefs find` (with --weights or --config-file, none unless given); "
        "accurate also gives `adefs predict` a second encoder",
    )
    add("--use-names", action="store_true", help="also use what the classes are called (SigLIP 2)")
    add(
        "--descriptions",
        type=Path,
        metavar="CSV",
        help="columns name,description: texts in place of names, and classes without examples",
    )
    model = parser.add_mutually_exclusive_group().add_argument
    model("--add-to", type=Path, metavar="FILE", help="extend this one; in place without --output")
    model("--weights", type=Path, metavar="FILE", help="a checkpoint of `adefs train`")
    model("--config-file", type=Path, metavar="FILE", help="a pretrained trunk (default: DINOv2-S)")
    add_shared_arguments(parser)


def add_shared_arguments(
    parser: argparse.ArgumentParser,
    device_help: str = "cpu, cuda or cuda:N (default: cuda if there is one)",
) -> None:
    """Those of every command that runs a recogniser on photos."""
    add_label_arguments(parser)
    add = parser.add_argument
    add("--device", help=device_help)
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
    use_names = args.use_names or args.descriptions is not None
    if not (args.examples or (args.add_to and use_names)):
        raise UserError(
            "Give the examples: a labelling tool's export, or a folder of class folders."
        )
    from adefs_d2.recogniser.commands import changing, teach

    options = {"shots": args.shots, "seed": args.seed, **reading_options(args)}
    if args.add_to:
        with changing(args.add_to, args.output, args.overwrite, args.device) as recogniser:
            added = recogniser.add(args.examples, **options) if args.examples else 0
            if use_names:
                recogniser.use_names(args.descriptions)
        print(f"New examples: {added}")
    else:
        options |= {"weights": args.weights, "config": args.config_file, "device": args.device}
        options |= {
            "preset": args.preset,
            "use_names": use_names,
            "descriptions": args.descriptions,
        }
        recogniser = teach(args.examples, args.output, args.overwrite, **options)
    print(f"{recogniser.show().summary()}\nWrote {args.output or args.add_to}")
