"""What happens between steps: checkpoints, validation and logging."""

import logging
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from threading import Event, current_thread, main_thread

from detectron2.engine import HookBase
from detectron2.utils.events import EventWriter

from adefs_d2.common.errors import UserError
from adefs_d2.engine.progress import log_validation
from adefs_d2.engine.run_folder import BEST, LAST

logger = logging.getLogger(__name__)
Evaluation = Callable[[], Mapping[str, float]]


class PeriodicHook(HookBase):
    """Acts after every `period` steps, and after the last."""

    def __init__(self, period: int) -> None:
        self.period = period

    def is_due(self) -> bool:
        done = self.trainer.iter + 1
        return done == self.trainer.max_iter or bool(self.period and done % self.period == 0)

    def after_step(self) -> None:
        if self.is_due():
            self.act()

    def act(self) -> None:
        raise NotImplementedError


class ValidationHook(PeriodicHook):
    """Logs the evaluations' figures, and keeps the weights with the best `metric`.

    An evaluation cannot cost the run: the run is saved first, and goes on if one fails.
    """

    def __init__(self, evaluations: Sequence[Evaluation], metric: str, period: int) -> None:
        super().__init__(period)
        self.evaluations, self.metric = evaluations, metric

    def before_train(self) -> None:
        if self.trainer.start_iter and self.is_due():  # the stopped run may not have finished this
            self._validate()

    def act(self) -> None:
        self.trainer.save(LAST)
        self._validate()

    def _validate(self) -> None:
        trainer, done = self.trainer, self.trainer.iter + 1
        figures: dict[str, float] = {}
        for evaluation in self.evaluations:
            try:
                figures |= evaluation()
            except Exception as error:
                reason = error if isinstance(error, UserError) else repr(error)
                logger.warning(
                    "An evaluation after %d steps failed, and is left out: %s", done, reason
                )
        if figures:
            trainer.storage.put_scalars(**figures, smoothing_hint=False)
            log_validation(done, figures, in_full=done == trainer.max_iter)
        # Until there is a figure to go by, the latest weights count as the best.
        score = figures.get(self.metric, trainer.best_score)
        if score > trainer.best_score or trainer.best_score < 0:
            trainer.best_score = float(score)
            trainer.save(BEST)


class ResumeCheckpointHook(PeriodicHook):
    """Saves what --resume needs."""

    def act(self) -> None:
        if self.trainer.iter + 1 < self.trainer.max_iter:
            self.trainer.save(LAST)


class WriterHook(PeriodicHook):
    """Unlike Detectron2's `PeriodicWriter`, it does not write the last step twice."""

    def __init__(self, writers: list[EventWriter], period: int) -> None:
        super().__init__(period)
        self.writers = writers

    def before_train(self) -> None:
        if self.trainer.storage.latest():  # a resumed run has just repeated a validation
            self.act()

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
