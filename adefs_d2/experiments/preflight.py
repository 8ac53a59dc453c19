"""Refuses now, not days in, the rows that the data or the settings cannot supply."""

import numpy as np

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.common.errors import UserError, some_of
from adefs_d2.config import with_settings
from adefs_d2.data.samplers import Episodes
from adefs_d2.engine.trainer import Trainer
from adefs_d2.experiments.plan import Job, Plan


def check_plan(plan: Plan) -> None:
    """Raises one UserError that lists every unfinished row that could not run."""
    faults: dict[str, list[str]] = {}
    pending = {job.name: job for job in plan.jobs.values() if not job.is_done}  # one seed of each
    for job in pending.values():
        benchmark = plan.benchmarks[job.table.dataset]
        benchmark.image_root  # noqa: B018  (fails now if the images have moved)
        try:
            _check_evaluation(job, benchmark)
            # A trainer for all sources at once meets whatever one of the stages would.
            start = {"MODEL.WEIGHTS": job.stages[0].MODEL.WEIGHTS}
            Trainer(with_settings(job.evaluation, start), benchmark)
        except UserError as error:
            faults.setdefault(str(error), []).append(job.name)
    if faults:
        lines = [f"  {some_of(names, 3)}: {fault}" for fault, names in faults.items()]
        advice = "Nothing was trained. These rows cannot run (--tables can leave them out):"
        raise UserError("\n".join([advice, *lines]))


def _check_evaluation(job: Job, benchmark: Benchmark) -> None:
    fewshot, episodes, protocol = (
        job.evaluation.FEWSHOT,
        job.evaluation.EPISODES,
        job.table.protocol,
    )
    shots = fewshot.SHOTS if protocol == "episodes" else job.table.shots
    needs = {
        "novel_test in FEWSHOT.SPLITS": "novel_test" in fewshot.SPLITS,
        f"{shots} in FEWSHOT.SHOTS": set(shots) <= set(fewshot.SHOTS),
        f"FEWSHOT.ALL_CLASSES True and no FEWSHOT.SHOTS above {max(shots)}": protocol
        != "all_classes"
        or (fewshot.ALL_CLASSES and max(fewshot.SHOTS) <= max(shots)),
        "EPISODES.TEST_COUNT above 0": protocol != "episodes" or episodes.TEST_COUNT,
    }
    if unmet := [need for need, holds in needs.items() if not holds]:
        raise UserError(f"The table needs {' and '.join(unmet)}.")
    for split in ("novel_val", "novel_test"):
        labels = benchmark.regions["category"][benchmark.regions_in(split)]
        validates = fewshot.HOOK and episodes.VAL_COUNT and len(labels)
        if protocol == "episodes" and (split == "novel_test" or validates):
            Episodes(labels, episodes.WAYS, max(shots) + episodes.QUERIES, split)
        if split == "novel_test" and (np.bincount(labels) > max(shots)).sum() < 2:
            raise UserError(
                f"{benchmark.folder} needs two novel-test classes with over {max(shots)} regions. "
                "Build it with other thresholds."
            )
