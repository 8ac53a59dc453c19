"""Make a recogniser from a few examples of each class, or add to one."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("examples", type=Path, help="a folder with a subfolder for each class, or a COCO JSON file")
    add("--output", type=Path, metavar="FILE", help="the recogniser, such as birds.safetensors")
    model = parser.add_mutually_exclusive_group().add_argument
    model("--add-to", type=Path, metavar="FILE", help="extend this one; in place without --output")
    model("--weights", type=Path, metavar="FILE", help="a checkpoint of `adefs train`")
    model("--config-file", type=Path, metavar="FILE", help="a pretrained trunk (default: DINOv2-S)")
    add_shared_arguments(parser)


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    """Those that `predict` has too."""
    add = parser.add_argument
    add("--images", type=Path, metavar="DIR", help="a COCO file's images, if they are not near it")
    add("--device", help="cpu, cuda or cuda:N (default: cuda if there is one)")
    add("--skip-damaged", action="store_true", help="list unusable images and go on without them")
    add("--overwrite", action="store_true", help="replace outputs that exist")


def run(args: argparse.Namespace) -> None:
    from adefs_d2.recogniser.commands import teach

    teach(
        args.examples,
        output=args.output,
        add_to=args.add_to,
        weights=args.weights,
        config=args.config_file,
        device=args.device,
        image_folder=args.images,
        skip_damaged=args.skip_damaged,
        overwrite=args.overwrite,
    )
