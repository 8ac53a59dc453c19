"""Prints a plan, and runs what is not yet done of it."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from threading import Event

from detectron2.config import CfgNode
from detectron2.utils import comm

from adefs_d2.common.files import exclusive
from adefs_d2.config import with_settings
from adefs_d2.engine.curriculum import train_stage
from adefs_d2.engine.evaluate import finetune_and_evaluate
from adefs_d2.engine.hooks import catching_sigterm
from adefs_d2.engine.launch import Cluster, launch
from adefs_d2.engine.run_folder import FINAL, LAST, claim_run_folder, console_logging
from adefs_d2.experiments.plan import Job, Plan
from adefs_d2.experiments.preflight import check_plan


def describe_plan(plan: Plan) -> str:
    """Each stage and evaluation once, in the order in which they would run."""
    trainings: dict[str, str] = {}
    lines = []
    for job in plan.jobs.values():
        for stage in job.stages:
            folder = Path(stage.OUTPUT_DIR)
            if stage.OUTPUT_DIR not in trainings:
                state = "resume" if (folder / LAST).exists() else "train"
                state = "done" if (folder / FINAL).exists() else state
                trainings[stage.OUTPUT_DIR] = state
                lines.append(f"{state:<9}{plan.relative(stage.OUTPUT_DIR)}")
        state = "done" if job.is_done else "evaluate"
        lines.append(f"{state:<9}{plan.relative(job.evaluation.OUTPUT_DIR)}")
    tables = dict.fromkeys(record.table for record in plan.records)
    to_train = sum(state != "done" for state in trainings.values())
    to_evaluate = sum(not job.is_done for job in plan.jobs.values())
    lines.append(
        f"{', '.join(tables)} in {plan.output}: {to_train} of {len(trainings)} stages to train, "
        f"{to_evaluate} of {len(plan.jobs)} evaluations to run."
    )
    return "\n".join(lines)


def reproduce(plan: Plan, cluster: Cluster) -> None:
    """Trains and evaluates what is not yet done. After SIGTERM it saves, and exits the program."""
    launch(_run_plan, cluster, next(iter(plan.jobs.values())).evaluation, plan=plan)


def _run_plan(_: CfgNode, plan: Plan) -> None:
    check_plan(plan)
    is_main = comm.is_main_process()
    say = partial(print, flush=True) if is_main else lambda _: None
    lock = exclusive(plan.output) if is_main else nullcontext()
    with lock, catching_sigterm() as asked_to_stop, console_logging():
        say(describe_plan(plan).splitlines()[-1])
        for record in plan.records if is_main else []:
            record.write(plan.output)
        try:
            for number, job in enumerate(plan.jobs.values(), 1):
                if not comm.all_gather(job.is_done)[0]:
                    say(f"\n[{number}/{len(plan.jobs)}] {job.name}, seed {job.evaluation.SEED}")
                    _run_job(job, plan, asked_to_stop)
        except SystemExit:
            say("The tables are not finished. The same command continues them.")
            raise


def _run_job(job: Job, plan: Plan, asked_to_stop: Event) -> None:
    benchmark = plan.benchmarks[job.table.dataset]
    for index, stage in enumerate(job.stages):
        # The record names the stage before it without the output folder, which may move.
        start = plan.relative(stage.MODEL.WEIGHTS) if index else stage.MODEL.WEIGHTS
        recorded = with_settings(stage, {"MODEL.WEIGHTS": start})
        with claim_run_folder(recorded, benchmark, resume=True):
            train_stage(stage, benchmark, asked_to_stop)
        if any(comm.all_gather(asked_to_stop.is_set())):
            raise SystemExit(0)
    finetune_and_evaluate(job.evaluation, benchmark)
