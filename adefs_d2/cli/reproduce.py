"""Train and evaluate every row of the papers' tables, and write the report."""

import argparse
from pathlib import Path

from adefs_d2.cli.arguments import add_launch_arguments, add_overrides, at_least


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tables",
        default="all",
        metavar="A,B",
        help="table1 to table6, figure4, figure6, cub_conv4, cub_resnet12, cub_losses, "
        "cub_ablations, cub_rivals, sun_conv4, sun_losses, sun_rivals; default: all whose "
        "benchmark is given",
    )
    parser.add_argument("--benchmark", type=Path, metavar="DIR", help="for ADE-FewShot's tables")
    parser.add_argument("--cub", type=Path, metavar="DIR", help="the benchmark for cub_* tables")
    parser.add_argument("--sun", type=Path, metavar="DIR", help="the benchmark for sun_* tables")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="DIR",
        help="default: output/reproduce; what is finished there is not run again",
    )
    parser.add_argument(
        "--seeds", type=at_least(1), default=1, metavar="N", help="how many, counting from SEED"
    )
    parser.add_argument(
        "--overlay",
        metavar="FILE",
        help="settings to lay over every row, such as configs/demo/tables.yaml",
    )
    parser.add_argument("--plan", action="store_true", help="check the plan, time it, and stop")
    add_launch_arguments(parser)
    add_overrides(parser)


def run(args: argparse.Namespace) -> None:
    from adefs_d2.engine.launch import Cluster
    from adefs_d2.experiments.duration import describe_duration
    from adefs_d2.experiments.plan import make_plan, read_overlay
    from adefs_d2.experiments.preflight import check_plan
    from adefs_d2.experiments.reproduce import describe_plan, reproduce
    from adefs_d2.visualize.report import write_report

    given = {"ade": args.benchmark, "cub": args.cub, "sun": args.sun}
    folders = {dataset: folder for dataset, folder in given.items() if folder}
    overlay = read_overlay(args.overlay, args.opts)
    plan = make_plan(args.tables.split(","), folders, args.output, overlay, args.seeds)
    if args.plan:
        print(describe_plan(plan), flush=True)
        check_plan(plan)
        if duration := describe_duration(plan, args.num_gpus * args.num_machines):
            print(duration)
        return
    reproduce(plan, Cluster(args.num_gpus, args.num_machines, args.machine_rank, args.dist_url))
    if args.machine_rank == 0 and plan.is_done:
        used = [benchmark.folder for benchmark in plan.benchmarks.values()]
        page = write_report([plan.output], plan.output / "report", used, plan.image_root)
        print(f"\nThe report is {page}")
