"""What happens between steps: validation, checkpoints and logging."""

import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, current_thread, main_thread

from detectron2.utils.events import EventWriter

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.engine.run_folder import BEST, LAST
from adefs_d2.engine.validation import validate
from adefs_d2.fewshot.hook import PeriodicHook

logger = logging.getLogger(__name__)


class BaseValidationHook(PeriodicHook):
    def __init__(self, benchmark: Benchmark, period: int) -> None:
        super().__init__(period)
        self.benchmark = benchmark

    def act(self) -> None:
        for name, value in validate(self.trainer.model, self.benchmark).items():
            self.trainer.storage.put_scalar(f"base_val/{name}", value, smoothing_hint=False)


class BestCheckpointHook(PeriodicHook):
    """Follows the hooks that validate, and keeps the weights with the best `metric`."""

    def __init__(self, metric: str, period: int) -> None:
        super().__init__(period)
        self.metric = metric

    def act(self) -> None:
        trainer = self.trainer
        latest = trainer.storage.latest()
        figures = {name: value for name, (value, _) in latest.items() if "_val/" in name}
        if shown := [f"{name} {v:.1f}" for name, v in figures.items() if "shot_top5" not in name]:
            logger.info("After %d steps: %s", trainer.iter + 1, ", ".join(shown))
        # With nothing to validate on, the latest weights count as the best.
        score = figures.get(self.metric, trainer.iter)
        if score > trainer.best_score:
            trainer.best_score = float(score)
            trainer.save(BEST)


class ResumeCheckpointHook(PeriodicHook):
    def act(self) -> None:
        if self.trainer.iter + 1 < self.trainer.max_iter:
            self.trainer.save(LAST)


class WriterHook(PeriodicHook):
    """Unlike Detectron2's `PeriodicWriter`, it does not write the last step twice."""

    def __init__(self, writers: list[EventWriter], period: int) -> None:
        super().__init__(period)
        self.writers = writers

    def act(self) -> None:
        for writer in self.writers:
            writer.write()

    def after_train(self) -> None:
        for writer in self.writers:
            writer.close()


@contextmanager
def catching_sigterm() -> Iterator[Event]:
    """The event is set when the process is asked to stop."""
    asked = Event()
    if current_thread() is not main_thread():  # only the main thread may handle signals
        yield asked
        return
    previous = signal.signal(signal.SIGTERM, lambda *_: asked.set())
    try:
        yield asked
    finally:
        signal.signal(signal.SIGTERM, previous)
