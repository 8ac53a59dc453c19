"""What the terminal shows while a stage trains. The losses go to log.txt and the curves."""

import logging
import sys
from collections.abc import Mapping

from detectron2.utils.events import EventWriter, get_event_storage
from tqdm import tqdm

from adefs_d2.evaluation.results_text import aligned

logger = logging.getLogger(__name__)
LINES_WITHOUT_TERMINAL = 5


class ProgressWriter(EventWriter):
    """A progress bar or, where the output is a file, a few lines."""

    def __init__(self, start: int, total: int) -> None:
        self.bar = tqdm(initial=start, total=total, unit="step", file=sys.stdout, disable=None)
        self.total, self.shown = total, start * LINES_WITHOUT_TERMINAL // total

    def write(self) -> None:
        storage = get_event_storage()
        if "total_loss" not in storage.histories():
            return
        done, loss = storage.iter + 1, storage.history("total_loss").median(20)
        if not self.bar.disable:
            self.bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
            self.bar.update(done - self.bar.n)
        elif (share := done * LINES_WITHOUT_TERMINAL // self.total) > self.shown:
            self.shown = share
            print(f"Step {done} of {self.total}, loss {loss:.3f}", flush=True)

    def close(self) -> None:
        self.bar.close()


def log_validation(steps: int, figures: Mapping[str, float], *, in_full: bool) -> None:
    """Log the top-1 figures on one line or, `in_full`, all but the top-5 ones as a table."""
    if in_full:
        rows = [[name, f"{value:5.1f}"] for name, value in figures.items() if "top5" not in name]
        logger.info("After %d steps, in percent:\n  %s", steps, "\n  ".join(aligned(rows)))
    else:
        shown = [f"{name} {value:.1f}" for name, value in figures.items() if name.endswith("top1")]
        logger.info("After %d steps: %s", steps, ", ".join(shown[:3]))
