"""A run's folder: its record of what it is, its log, and the guard against mixing two runs."""

import logging
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode
from detectron2.utils import comm
from tqdm import tqdm

from adefs_d2 import __version__
from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.common.errors import UserError, some_of
from adefs_d2.common.files import (
    exclusive,
    read_json,
    remove_partial_writes,
    write_bytes,
    write_json,
)
from adefs_d2.config import settings_of
from adefs_d2.engine.checkpoints import LOCAL_KEYS
from adefs_d2.engine.weights import differences
from adefs_d2.evaluation.results import RESULTS

FINAL, BEST, LAST = "model_final.pth", "model_best.pth", "model_last.pth"
LOSS_LOGGER = "detectron2.utils.events"
# These cannot change the trained weights, so they may differ when a run resumes.
FREE_KEYS = (
    *LOCAL_KEYS,
    "DATASETS.ROOT",
    "DATASETS.TEST",
    "DATALOADER.NUM_WORKERS",
    "MODEL.COMPILE",
    "SOLVER.CHECKPOINT_PERIOD",
    "TEST.",
    "FEWSHOT.",
    "EPISODES.TEST_COUNT",
)


def training_settings(cfg: CfgNode) -> dict[str, Any]:
    """The settings that decide the trained weights."""
    return {key: value for key, value in settings_of(cfg).items() if not key.startswith(FREE_KEYS)}


def recorded_settings(folder: Path) -> dict[str, Any]:
    """The `training_settings` with which the run in `folder` began. Empty if none has."""
    return read_json(folder / "run.json")["settings"] if (folder / "run.json").exists() else {}


@contextmanager
def claim_run_folder(cfg: CfgNode, benchmark: Benchmark, *, resume: bool) -> Iterator[None]:
    """Lock OUTPUT_DIR, check that it is new or holds this same run, and log into it."""
    folder = Path(cfg.OUTPUT_DIR)
    with ExitStack() as stack:
        if comm.is_main_process():
            stack.enter_context(exclusive(folder))
            remove_partial_writes(folder)
            _check_and_record(cfg, benchmark, folder, resume)
            stack.enter_context(
                _logging_to(logging.FileHandler(folder / "log.txt", encoding="utf-8"), LOSS_LOGGER)
            )
        comm.synchronize()
        yield


def _check_and_record(cfg: CfgNode, benchmark: Benchmark, folder: Path, resume: bool) -> None:
    record = folder / "run.json"
    results = [*folder.glob("*.pth"), *folder.glob("stages/*/*.pth"), *folder.glob(RESULTS)]
    if results and not (resume and record.exists()):
        advice = "Add --resume to continue it, or set" if record.exists() else "Set"
        raise UserError(f"{folder} already holds a run. {advice} another OUTPUT_DIR.")
    if results:
        stored = read_json(record)
        changed = differences(stored["settings"], training_settings(cfg))
        if stored["benchmark"] != benchmark.fingerprint:
            changed.insert(0, f"DATASETS.ROOT ({benchmark.folder}) holds other data than before")
        if changed:
            raise UserError(f"Cannot resume {folder}: {some_of(changed, separator='; ')}.")
        return
    if (folder / "config.yaml").exists() and not record.exists():
        raise UserError(
            f"{folder} has a config.yaml that a run would replace. Set another OUTPUT_DIR."
        )
    facts = {"version": __version__, "commit": _commit(), "benchmark": benchmark.fingerprint}
    write_json(record, facts | {"settings": training_settings(cfg)})
    settings = {key: value for key, value in settings_of(cfg).items() if key != "MODEL.DEVICE"}
    write_bytes(folder / "config.yaml", yaml.safe_dump(_nested(settings)).encode())


def _nested(settings: dict[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        *branches, leaf = key.split(".")
        node = tree
        for branch in branches:
            node = node.setdefault(branch, {})
        node[leaf] = value
    return tree


def _commit() -> str | None:
    checkout = Path(__file__).parents[2]
    if not (checkout / ".git").exists():
        return None
    command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=40"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None


@contextmanager
def _logging_to(handler: logging.Handler, *more_names: str) -> Iterator[None]:
    handler.setFormatter(logging.Formatter("[%(asctime)s] %(message)s", "%H:%M:%S"))
    loggers = [logging.getLogger(name) for name in ("adefs_d2.engine", *more_names)]
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        logger.propagate = False
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
        handler.close()


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), sys.stdout)
        sys.stdout.flush()


@contextmanager
def console_logging() -> Iterator[None]:
    """Print the engine's messages, in the main process."""
    with _logging_to(_AboveProgressBar() if comm.is_main_process() else logging.NullHandler()):
        yield
