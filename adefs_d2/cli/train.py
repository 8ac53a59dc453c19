"""Train the trunk and its heads on the base classes."""

import argparse

from adefs_d2.cli.arguments import add_config_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--resume", action="store_true", help="continue the run in OUTPUT_DIR")
    parser.add_argument("--eval-only", action="store_true", help="validate MODEL.WEIGHTS")
    add_config_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from adefs_d2.config import load_config
    from adefs_d2.engine.curriculum import train
    from adefs_d2.engine.evaluate import validate_checkpoint
    from adefs_d2.engine.launch import Cluster, launch

    cluster = Cluster(args.num_gpus, args.num_machines, args.machine_rank, args.dist_url)
    cfg = load_config(args.config_file, args.opts)
    launch(validate_checkpoint if args.eval_only else train, cluster, cfg, resume=args.resume)
