"""Turns tables into the stages to train and the evaluations to run, each of them once.

A folder is named by a hash of all that decides its content, and of no path. So rows share what
they have in common, other settings get other folders, and the output folder can move.
"""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.common.errors import UserError
from adefs_d2.common.files import file_checksum, safe_file_name, sha256
from adefs_d2.config import config_from_settings, settings_of
from adefs_d2.config.checks import is_am3, is_episodic
from adefs_d2.config.files import SHIPPED, find_config, flatten, read_config
from adefs_d2.config.loading import parse_overrides
from adefs_d2.engine.checkpoints import LOCAL_KEYS
from adefs_d2.engine.curriculum import plan_stages
from adefs_d2.engine.run_folder import BEST, FINAL, training_settings
from adefs_d2.evaluation.results import RESULTS
from adefs_d2.experiments.published import PublishedRow, PublishedTable, choose_tables
from adefs_d2.experiments.table_records import TableRecord

logger = logging.getLogger(__name__)
Settings = dict[str, Any]
STAGES, EVALUATIONS = "stages", "evaluations"
FLAGS = {"ade": "--benchmark", "cub": "--cub", "sun": "--sun"}
PLAN_KEYS = ("SEED", "OUTPUT_DIR", "DATASETS.ROOT")  # the plan sets these for each row
# The report does not list these as changes to the shipped configs.
MACHINE_KEYS = (*LOCAL_KEYS, "DATALOADER.NUM_WORKERS", "MODEL.COMPILE", "SOLVER.CHECKPOINT_PERIOD")
EVALUATION_KEYS = ("FEWSHOT.", "EPISODES.TEST_COUNT")
# These choose model_best.pth, which is what an episodic run is judged by.
SELECTION_KEYS = ("TEST.EVAL_PERIOD", "FEWSHOT.HOOK", "FEWSHOT.SHOTS", "FEWSHOT.SEED")
FIVE_SHOT_STEPS = 10_000  # AGAM's 40,000 episodes; its configs have the 50,000 of one shot


@dataclass
class Job:
    """One evaluation, and the stages that it needs."""

    name: str
    table: PublishedTable
    stages: list[CfgNode]
    evaluation: CfgNode

    @property
    def is_done(self) -> bool:
        return (Path(self.evaluation.OUTPUT_DIR) / RESULTS).exists()


@dataclass
class Plan:
    """All that `adefs reproduce` would run in one output folder. Build it with `make_plan`."""

    output: Path
    benchmarks: dict[str, Benchmark]  # by the dataset that a table names
    image_root: Path | None
    jobs: dict[str, Job] = field(default_factory=dict)  # by the evaluation's folder
    records: list[TableRecord] = field(default_factory=list)

    @property
    def is_done(self) -> bool:
        return all(job.is_done for job in self.jobs.values())

    def add_table(self, key: str, table: PublishedTable, overlay: Settings, seeds: range) -> None:
        """Adds a job for each row and seed, unless another table has already asked for it."""
        runs = {
            table.run_name(row, shots): (row, _row_settings(table, row, shots))
            for row in table.rows
            for shots in table.shots
        }
        overlay = _without_compared_keys(key, overlay, [own for _, own in runs.values()])
        place = {"DATASETS.ROOT": str(self.benchmarks[table.dataset].folder)}
        configs = {}
        for name, (row, own) in runs.items():
            settings = settings_of(config_from_settings(own | overlay | place, "the overlay"))
            if (
                table.protocol != "episodes"
                and row.classifier not in settings["FEWSHOT.CLASSIFIERS"]
            ):
                settings["FEWSHOT.CLASSIFIERS"].append(row.classifier)
            configs[name] = settings
        changes = [f"{name} {value}" for name, value in overlay.items() if name not in MACHINE_KEYS]
        at_seed_0 = {name: self._job(name, table, configs[name], 0) for name in configs}
        variant = _digest([Path(job.evaluation.OUTPUT_DIR).name for job in at_seed_0.values()])
        for seed in seeds:
            evaluations = {}
            for name, settings in configs.items():
                job = self._job(name, table, settings, seed) if seed else at_seed_0[name]
                self.jobs.setdefault(job.evaluation.OUTPUT_DIR, job)
                evaluations[name] = self.relative(job.evaluation.OUTPUT_DIR)
            self.records.append(TableRecord(key, variant, seed, changes, evaluations))

    def relative(self, path: str) -> str:
        """A folder of the plan as it is printed and recorded: without the output folder."""
        return Path(path).relative_to(self.output).as_posix()

    def _job(self, name: str, table: PublishedTable, settings: Settings, seed: int) -> Job:
        fingerprint, start = self.benchmarks[table.dataset].fingerprint, settings["MODEL.WEIGHTS"]
        parent = file_checksum(Path(start)) if start else ""

        def place(stage: CfgNode) -> Path:
            nonlocal parent
            identity = training_settings(stage) | {"MODEL.WEIGHTS": parent, "data": fingerprint}
            if is_episodic(stage):
                identity |= {key: settings[key] for key in SELECTION_KEYS}
            parent = f"{_stage_label(stage)}-seed{seed}-{_digest(identity)}"
            return self.output / STAGES / parent

        stages = plan_stages(config_from_settings(settings | {"SEED": seed}), place)
        last = stages[-1]
        identity = {key: settings[key] for key in settings if key.startswith(EVALUATION_KEYS)}
        label = Path(name.split()[0]).name
        folder = self.output / EVALUATIONS / f"{label}-seed{seed}-{_digest([parent, identity])}"
        weights = Path(last.OUTPUT_DIR) / (BEST if is_episodic(last) else FINAL)
        paths = {"MODEL.WEIGHTS": str(weights), "OUTPUT_DIR": str(folder)}
        evaluation = config_from_settings(settings | {"SEED": seed} | paths)
        return Job(name, table, stages, evaluation)


def read_overlay(file: str | None, words: list[str]) -> Settings:
    """The file's settings under the KEY VALUE pairs. The file's own OUTPUT_DIR is not for us."""
    settings = read_config(find_config(file)) if file else {}
    settings.pop("OUTPUT_DIR", None)
    return settings | parse_overrides(words)


def make_plan(
    names: list[str], folders: dict[str, Path], output: Path | None, overlay: Settings, seeds: int
) -> Plan:
    """The plan for the named tables. It reads the benchmarks and writes nothing.

    Args:
        folders: a benchmark folder for each of "ade", "cub" and "sun" that is at hand.
        overlay: settings for every row. Its DATASETS.ROOT stands for `folders["ade"]`, and its
            OUTPUT_DIR for `output`.
        seeds: how many times each row trains, counting from SEED.
    """
    given = {key: overlay[key] for key in (*PLAN_KEYS, "DATASETS.IMAGE_ROOT") if key in overlay}
    common = config_from_settings({"OUTPUT_DIR": "output/reproduce"} | given)
    if common.DATASETS.ROOT:
        folders = {"ade": Path(common.DATASETS.ROOT)} | folders
    if not folders:
        raise UserError("Give a folder from `adefs build` as --benchmark, --cub or --sun.")
    tables = choose_tables(names, set(folders))
    benchmarks: dict[str, Benchmark] = {}
    images = Path(common.DATASETS.IMAGE_ROOT) if common.DATASETS.IMAGE_ROOT else None
    for name, table in tables.items():
        if table.dataset not in folders:
            raise UserError(f"{name} needs a benchmark folder: give {FLAGS[table.dataset]} DIR.")
        if table.dataset not in benchmarks:
            benchmarks[table.dataset] = Benchmark(folders[table.dataset], images)
    plan = Plan(output or Path(common.OUTPUT_DIR), benchmarks, images)
    for_rows = {key: value for key, value in overlay.items() if key not in PLAN_KEYS}
    for name, table in tables.items():
        plan.add_table(name, table, for_rows, range(common.SEED, common.SEED + seeds))
    return plan


def _row_settings(table: PublishedTable, row: PublishedRow, shots: int) -> Settings:
    settings = read_config(SHIPPED / f"{row.config}.yaml") | table.settings(row, shots)
    if table.protocol != "episodes":
        # The table reads only the last weights and their base-val, so one validation is enough.
        return settings | {"TEST.EVAL_PERIOD": 0, "FEWSHOT.HOOK": False}
    return settings | ({"SOLVER.MAX_ITER": FIVE_SHOT_STEPS} if shots == 5 else {})


def _without_compared_keys(table: str, overlay: Settings, rows: list[Settings]) -> Settings:
    """An overlay that set the depth of all rows, say, would make Table 6's labels false."""
    defaults = flatten(config_from_settings({}))
    compared = [
        key
        for key in overlay
        if len({json.dumps(row.get(key, defaults.get(key))) for row in rows}) > 1
        and key != "FEWSHOT.CLASSIFIERS"  # a row gets back the one that it needs
        and key != "SOLVER.MAX_ITER"  # it differs between 1 and 5 shots, not between rows
    ]
    if compared:
        logger.warning(
            "%s compares values of %s, so its rows keep theirs.", table, ", ".join(compared)
        )
    return {key: value for key, value in overlay.items() if key not in compared}


def _stage_label(stage: CfgNode) -> str:
    if is_episodic(stage):
        method = "_agam" * stage.MODEL.AGAM.ENABLED + "_am3" * is_am3(stage)
        return f"{stage.EPISODES.HEAD}{method}_{stage.EPISODES.SHOTS}shot"
    return safe_file_name("_".join(stage.SUPERVISION.SOURCES) or "classification")


def _digest(value: list | Mapping) -> str:
    return sha256(json.dumps(value, sort_keys=True).encode())[:12]
