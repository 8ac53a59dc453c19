"""Runs a config's stages in order. Joint training is a curriculum of one stage."""

import logging
from collections.abc import Callable
from pathlib import Path
from threading import Event

from detectron2.config import CfgNode
from detectron2.utils import comm

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.common.files import remove_partial_writes
from adefs_d2.config import config_from_settings, settings_of
from adefs_d2.config.checks import is_episodic
from adefs_d2.data.catalog import open_training_set
from adefs_d2.data.label_space import make_label_space, training_regions
from adefs_d2.engine.checkpoints import read_weights
from adefs_d2.engine.hooks import catching_sigterm
from adefs_d2.engine.run_folder import FINAL, claim_run_folder, console_logging, recorded_settings
from adefs_d2.engine.trainer import Trainer
from adefs_d2.engine.weights import suited_to_weights
from adefs_d2.modeling import RegionClassifier
from adefs_d2.modeling.earlier_settings import as_trained
from adefs_d2.modeling.trunks import is_own_trunk

logger = logging.getLogger(__name__)


def plan_stages(cfg: CfgNode, place: Callable[[CfgNode], Path]) -> list[CfgNode]:
    """A config for each stage, in the folder that `place` gives it.

    A curriculum starts with classification alone; each later stage adds one source.
    """
    sources = cfg.SUPERVISION.SOURCES
    stages: list[CfgNode] = []
    for count in range(len(sources) + 1) if cfg.SUPERVISION.CURRICULUM else [len(sources)]:
        settings = settings_of(cfg) | {
            "SUPERVISION.SOURCES": sources[:count],
            "SUPERVISION.CURRICULUM": False,
        }
        if stages:
            settings["MODEL.WEIGHTS"] = str(Path(stages[-1].OUTPUT_DIR) / FINAL)
            settings |= {"MODEL.LOAD_TRUNK_ONLY": False, "SOLVER.WARMUP_ITERS": -1}
            settings["SOLVER.EPOCHS"] *= cfg.SOLVER.LATER_EPOCHS_SHARE
        folder = place(config_from_settings(settings))
        stages.append(config_from_settings(settings | {"OUTPUT_DIR": str(folder)}))
    return stages


def train(cfg: CfgNode, *, resume: bool = False) -> None:
    """Train the config. The last stage is in OUTPUT_DIR, and earlier ones in its `stages`."""
    if cfg.MODEL.WEIGHTS and not is_own_trunk(cfg.MODEL.BACKBONE.NAME):
        cfg = suited_to_weights(cfg, read_weights(cfg.MODEL.WEIGHTS))
    output = Path(cfg.OUTPUT_DIR)
    if resume:  # only the main process need see the folder
        cfg = as_trained(cfg, comm.all_gather(recorded_settings(output))[0], resuming=True)

    def place(stage: CfgNode) -> Path:
        sources = stage.SUPERVISION.SOURCES
        if sources == cfg.SUPERVISION.SOURCES:
            return output
        return output / "stages" / f"{len(sources)}_{sources[-1] if sources else 'classification'}"

    with catching_sigterm() as asked_to_stop, console_logging():
        benchmark, stages = open_training_set(cfg), plan_stages(cfg, place)
        if len(stages) > 1:
            check_trainable(cfg, benchmark)
        with claim_run_folder(cfg, benchmark, resume=resume):
            try:
                for stage in stages:
                    train_stage(stage, benchmark, asked_to_stop)
            except SystemExit:
                logger.info("Continue with --resume.")
                raise
            logger.info("The trained model is %s", output / FINAL)


def check_trainable(cfg: CfgNode, benchmark: Benchmark) -> None:
    """Refuse now, not hours in, a late stage's source that the data cannot supply."""
    RegionClassifier(cfg, make_label_space(benchmark, training_regions(benchmark, cfg)))


def train_stage(stage: CfgNode, benchmark: Benchmark, asked_to_stop: Event) -> None:
    """Does nothing if the stage is finished. Exits the program cleanly if asked to stop."""
    folder = Path(stage.OUTPUT_DIR)
    if comm.all_gather((folder / FINAL).exists())[0]:
        return
    if comm.is_main_process():
        folder.mkdir(parents=True, exist_ok=True)
        remove_partial_writes(folder)
    benchmark.image_root  # noqa: B018  (fails now if the images have moved)
    trainer = Trainer(stage, benchmark)
    logger.info(
        "Training %s: steps %d to %d, %d base classes, %d regions, on %s.",
        " + ".join(
            ["episodes" if is_episodic(stage) else "classification", *stage.SUPERVISION.SOURCES]
        ),
        trainer.start_iter,
        trainer.max_iter,
        len(trainer.model.labels.class_ids),
        len(trainer.dataset.regions),
        stage.MODEL.DEVICE,
    )
    if not trainer.train(asked_to_stop):
        logger.info("Stopped and saved after %d steps.", trainer.iter + 1)
        raise SystemExit(0)
