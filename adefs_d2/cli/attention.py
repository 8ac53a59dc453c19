"""Draw attention maps and Grad-CAM for an episode's queries, for several models side by side."""

import argparse
from pathlib import Path

from adefs_d2.cli.arguments import at_least


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoints", nargs="+", type=Path, metavar="CHECKPOINT", help="of episodic runs")
    add("--output", type=Path, required=True, metavar="FILE", help="a .png or .jpg")
    add("--benchmark", type=Path, metavar="DIR", help="default: that of the first checkpoint")
    add("--images", type=Path, metavar="DIR", help="where the images are, if they have moved")
    add("--split", default="novel_test", choices=["novel_val", "novel_test"])
    add("--ways", type=at_least(2), metavar="N", help="default: as the first checkpoint trained")
    add("--shots", type=at_least(1), default=1, metavar="N")
    add("--queries", type=at_least(1), default=1, metavar="N", help="of each class")
    add("--seed", type=at_least(0), default=0, help="chooses the episode")


def run(args: argparse.Namespace) -> None:
    from adefs_d2.benchmark.folder import Benchmark
    from adefs_d2.engine.checkpoints import read_checkpoint
    from adefs_d2.visualize.attention import draw_attention
    from adefs_d2.visualize.drawing import picture_format, save_picture

    picture_format(args.output)
    configs = [read_checkpoint(path).config() for path in args.checkpoints]
    picture = draw_attention(
        configs,
        Benchmark(args.benchmark or configs[0].DATASETS.ROOT, args.images),
        split=args.split,
        ways=args.ways,
        shots=args.shots,
        queries=args.queries,
        seed=args.seed,
    )
    save_picture(args.output, picture)
    print(f"Wrote {args.output}")
