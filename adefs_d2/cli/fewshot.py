"""Freeze the trunk, fit classifiers for the rare classes, and measure them."""

import argparse

from adefs_d2.cli.arguments import add_config_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from adefs_d2.config import load_config
    from adefs_d2.engine.evaluate import finetune_and_evaluate
    from adefs_d2.engine.launch import Cluster, launch

    cluster = Cluster(args.num_gpus, args.num_machines, args.machine_rank, args.dist_url)
    launch(finetune_and_evaluate, cluster, load_config(args.config_file, args.opts))
