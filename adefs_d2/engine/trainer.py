"""Trains one stage."""

import logging
import math
import time
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path
from threading import Event
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import HookBase, TrainerBase, create_ddp_model
from detectron2.utils import comm
from detectron2.utils.events import (
    CommonMetricPrinter,
    EventStorage,
    JSONWriter,
    TensorboardXWriter,
)
from detectron2.utils.file_io import PathManager

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.common.errors import UserError, some_of
from adefs_d2.common.seeds import derive_seed, generator
from adefs_d2.config.checks import is_episodic
from adefs_d2.data.batch import Batch
from adefs_d2.data.catalog import open_benchmark, open_validation_set
from adefs_d2.data.datasets import RegionDataset
from adefs_d2.data.label_space import make_label_space, training_regions
from adefs_d2.data.loaders import Loader, training_loader
from adefs_d2.data.registered import REGISTERED
from adefs_d2.data.samplers import Episodes, Sampler, shuffled_batches
from adefs_d2.engine.checkpoints import Checkpoint, read_weights, save_checkpoint
from adefs_d2.engine.hooks import (
    Evaluation,
    ResumeCheckpointHook,
    ValidationHook,
    WriterHook,
)
from adefs_d2.engine.progress import ProgressWriter
from adefs_d2.engine.provenance import Provenance, first_provenance
from adefs_d2.engine.run_folder import FINAL, LAST
from adefs_d2.engine.solver import build_optimizer, build_schedule, load_optimizer_state
from adefs_d2.engine.trunk_weights import TrunkWeights
from adefs_d2.engine.validation import validate
from adefs_d2.engine.weights import load_weights
from adefs_d2.fewshot.hook import novel_val_figures
from adefs_d2.modeling import RegionClassifier

logger = logging.getLogger(__name__)
LOG_PERIOD = 20
COMPILED_PADDING = 128  # pixels; few input shapes mean few compilations


class Trainer(TrainerBase):
    """Trains on `benchmark`'s base-train regions, from `model_last.pth` in OUTPUT_DIR if it exists.

    Unlike `DefaultTrainer`, it resumes bit for bit, and its step never waits for the device.
    """

    def __init__(self, cfg: CfgNode, benchmark: Benchmark) -> None:
        super().__init__()
        self.cfg, self.benchmark, self.folder = cfg, benchmark, Path(cfg.OUTPUT_DIR)
        regions = training_regions(benchmark, cfg)
        labels = make_label_space(benchmark, regions)
        by_region = cfg.INPUT.VIEW == "region"
        self.dataset = RegionDataset(
            benchmark, regions, labels.class_ids, one_region_each=by_region
        )
        self.sampler = self._build_sampler()
        steps_per_epoch = math.ceil(len(self.dataset) / len(self.sampler(0)))
        self.max_iter = cfg.SOLVER.MAX_ITER or math.ceil(cfg.SOLVER.EPOCHS * steps_per_epoch)
        self.validation_set = open_validation_set(cfg, benchmark)
        self.novel_set = benchmark
        if cfg.DATASETS.ROOT and benchmark.info.dataset == REGISTERED:
            self.novel_set = open_benchmark(cfg)

        torch.manual_seed(derive_seed(cfg.SEED, "weights"))
        self.model = RegionClassifier(cfg, labels)
        self.optimizer = build_optimizer(cfg, self.model)
        device = self.model.device
        self.scaler = torch.GradScaler(device.type, enabled=self.model.precision == torch.float16)
        self.best_score = -1.0
        self._load()
        self.learning_rate = build_schedule(cfg, self.max_iter, continues=self.continues)
        if cfg.MODEL.COMPILE and not self.model.frozen:
            self.model.backbone.compile()
        device_ids = [device] if device.type == "cuda" else None
        self.parallel = create_ddp_model(self.model, device_ids=device_ids, broadcast_buffers=False)
        self._unchecked: list[tuple[int, list[str], dict[str, torch.Tensor]]] = []

    def _build_sampler(self) -> Sampler:
        cfg, episodes = self.cfg, self.cfg.EPISODES
        key, size = "SOLVER.IMS_PER_BATCH", cfg.SOLVER.IMS_PER_BATCH
        if is_episodic(cfg):
            key, size = "EPISODES.PER_BATCH", episodes.PER_BATCH
        if size % comm.get_world_size():
            raise UserError(f"{key} ({size}) must be a multiple of the number of processes.")
        if not is_episodic(cfg):
            group = cfg.DATALOADER.ASPECT_RATIO_GROUPING and cfg.INPUT.VIEW == "image"
            return shuffled_batches(self.dataset.image_sizes(), size, cfg.SEED, group)
        labels = self.benchmark.regions["category"][self.dataset.regions]
        source = Episodes(labels, episodes.WAYS, episodes.SHOTS + episodes.QUERIES, "base-train")
        if names := [self.benchmark.categories[index].name for index in source.left_out]:
            logger.info("Too few regions for an episode, so left out: %s", some_of(names, 20, "; "))
        return lambda step: source.draw(size, generator(cfg.SEED, "episodes", step)).ravel()

    def _load(self) -> None:
        settings, resuming = self.cfg.MODEL, (self.folder / LAST).exists()
        path = self.folder / LAST if resuming else settings.WEIGHTS
        # Only the main process need see the folder: machines may not share a disk.
        weights = read_weights(path) if path and comm.is_main_process() else None
        weights, resuming = comm.all_gather((weights, resuming))[0]
        self.inherited, self.continues = first_provenance(self.cfg), False
        if isinstance(weights, TrunkWeights):
            weights.load_into(self.model.backbone)
            self.inherited = Provenance(pretrained=True)
        elif weights:
            trunk_only = settings.LOAD_TRUNK_ONLY and not resuming
            load_weights(self.cfg, self.model, weights, trunk_only=trunk_only)
            self.inherited, self.continues = weights.provenance, True
            self.inherited.check_unseen(self.novel_set, weights.path)
            if resuming:
                self._resume(weights)
        if self.novel_set is not self.benchmark:
            self.provenance.check_unseen(self.novel_set, "A model of DATASETS.TRAIN")

    def _resume(self, checkpoint: Checkpoint) -> None:
        state = checkpoint.content["trainer"]
        load_optimizer_state(self.optimizer, state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        self.start_iter, self.best_score = state["steps_done"], state["best_score"]
        self.continues = state.get("continues", bool(self.cfg.MODEL.WEIGHTS))

    @cached_property
    def provenance(self) -> Provenance:
        """What the weights will have seen."""
        keys = self.benchmark.region_keys[self.dataset.regions]
        return self.inherited.including(self.model.labels, keys)

    @property
    def padding(self) -> int:
        """Batches are padded to a multiple of this many pixels."""
        multiple = self.model.size_divisibility
        if self.cfg.MODEL.COMPILE and self.cfg.INPUT.VIEW == "image" and not self.model.frozen:
            return multiple * math.ceil(COMPILED_PADDING / multiple)
        return multiple

    def build_loader(self) -> Loader:
        """The batches of the steps that remain."""
        mapper = self.model.mapper(training=True, targets=self.model.target_makers())
        steps = range(self.start_iter, self.max_iter)
        return training_loader(self.cfg, self.dataset, mapper, self.sampler, steps, self.padding)

    def build_hooks(self) -> list[HookBase]:
        """Checkpoints, validation, and in the main process the writers."""
        cfg, period = self.cfg, self.cfg.TEST.EVAL_PERIOD
        evaluations: list[Evaluation] = []
        metric = "base_val/top1"
        if is_episodic(cfg):
            metric = f"novel_val/{cfg.EPISODES.HEAD}_{cfg.FEWSHOT.SHOTS[0]}shot_top1"
        elif self.validation_set:
            evaluations.append(partial(self._base_val_figures, self.validation_set))
        if cfg.FEWSHOT.HOOK:
            evaluations.append(partial(novel_val_figures, cfg, self.model, self.novel_set))
        hooks: list[HookBase] = [
            ResumeCheckpointHook(cfg.SOLVER.CHECKPOINT_PERIOD),
            ValidationHook(evaluations, metric, period),
        ]
        if comm.is_main_process():
            PathManager.set_logging(False)  # or iopath prints a traceback about its telemetry
            writers = [
                CommonMetricPrinter(self.max_iter),
                JSONWriter(str(self.folder / "metrics.json")),
                TensorboardXWriter(str(self.folder)),
            ]
            hooks.insert(0, WriterHook([ProgressWriter(self.start_iter, self.max_iter)], 1))
            hooks.append(WriterHook(writers, math.gcd(LOG_PERIOD, period)))
        return hooks

    def _base_val_figures(self, benchmark: Benchmark) -> dict[str, float]:
        figures = validate(
            self.cfg, self.model, benchmark, self.inherited.unseen_validation(benchmark)
        )
        return {f"base_val/{name}": value for name, value in figures.items()}

    def train(self, asked_to_stop: Event) -> bool:
        """Whether the stage finished. If asked to stop, it saves first."""
        self.register_hooks(self.build_hooks())
        self.iter = max(self.start_iter - 1, 0)  # the last step that is done
        # Reading a loss makes the host wait for the device and the processes for each other.
        check_period = 1 if self.model.device.type == "cpu" else LOG_PERIOD
        with (
            EventStorage(self.iter) as self.storage,
            closing(iter(self.build_loader())) as self.batches,  # type: ignore[type-var]
        ):
            try:
                self.before_train()
                for step in range(self.start_iter, self.max_iter):
                    self.iter = step
                    self.before_step()
                    self.run_step()
                    done, period = self.iter + 1, self.cfg.TEST.EVAL_PERIOD or self.max_iter
                    due = done % check_period == 0 or done % period == 0 or done == self.max_iter
                    if due:
                        self.check_losses()
                    self.after_step()
                    if (
                        due
                        and done < self.max_iter
                        and any(comm.all_gather(asked_to_stop.is_set()))
                    ):
                        self.save(LAST)
                        return False
            finally:
                self.after_train()
            self.save(FINAL)
        if comm.is_main_process():
            (self.folder / LAST).unlink(missing_ok=True)
        return True

    def run_step(self) -> None:
        started = time.perf_counter()
        batch = next(self.batches)
        waited = time.perf_counter() - started
        self.step(batch)
        self.storage.put_scalars(data_time=waited, time=time.perf_counter() - started)
        self.storage.put_scalar("lr", self.learning_rate(self.iter), smoothing_hint=False)

    def step(self, batch: Batch) -> None:
        """One update. Nothing in it reads a value back from the device."""
        torch.manual_seed(derive_seed(self.cfg.SEED, "step", self.iter, comm.get_rank()))
        for group in self.optimizer.param_groups:
            group["lr"] = self.learning_rate(self.iter) * group["factor"]
        self.optimizer.zero_grad()
        losses = self.parallel(batch)
        self.scaler.scale(torch.stack(list(losses.values())).sum()).backward()
        if limit := self.cfg.SOLVER.MAX_GRADIENT_NORM:
            self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), limit)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        detached = {name: loss.detach() for name, loss in losses.items()}
        self._unchecked.append((self.iter, batch.file_names, detached))

    def check_losses(self) -> None:
        """Log the steps since the last check, and stop at a loss that is not finite."""
        own = [(n, files, {k: v.item() for k, v in ls.items()}) for n, files, ls in self._unchecked]
        self._unchecked = []
        for shares in zip(*comm.all_gather(own), strict=True):
            for step, files, losses in shares:
                if heads := [name for name, value in losses.items() if not math.isfinite(value)]:
                    raise UserError(
                        f"{', '.join(heads)} is not finite at step {step}, on the images "
                        f"{some_of(dict.fromkeys(files), 16)}. Lower SOLVER.BASE_LR or that "
                        "source's WEIGHT, or set SOLVER.MAX_GRADIENT_NORM."
                    )
            means = {name: sum(s[2][name] for s in shares) / len(shares) for name in shares[0][2]}
            self.storage.put_scalars(total_loss=sum(means.values()), **means)

    def save(self, name: str) -> None:
        """Write a checkpoint into OUTPUT_DIR, unless its weights are not finite."""
        self.check_losses()
        if not torch.stack([t.isfinite().all() for t in self.model.state_dict().values()]).all():
            raise UserError(
                f"The weights are not finite after step {self.iter}. Lower SOLVER.BASE_LR."
            )
        state = {
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
            "steps_done": self.iter + 1,
            "best_score": self.best_score,
            "continues": self.continues,
        }
        if comm.is_main_process():
            extra: dict[str, Any] = {"trainer": state} if name == LAST else {}
            extra |= {"iteration": self.iter, "benchmark": self.benchmark.fingerprint}
            extra["base_val"] = {
                key.removeprefix("base_val/"): value
                for key, (value, step) in self.storage.latest().items()
                if key.startswith("base_val/") and step == self.iter
            }
            save_checkpoint(self.folder / name, self.cfg, self.model, self.provenance, **extra)
        comm.synchronize()
