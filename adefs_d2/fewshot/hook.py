"""Fine-tunes on novel-val while the trunk trains."""

from detectron2.engine import HookBase

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.fewshot.evaluation import FewShotEvaluation
from adefs_d2.modeling import RegionClassifier


class PeriodicHook(HookBase):
    """Acts after every `period` steps, and after the last."""

    def __init__(self, period: int) -> None:
        self.period = period

    def after_step(self) -> None:
        done = self.trainer.iter + 1
        if done == self.trainer.max_iter or (self.period and done % self.period == 0):
            self.act()

    def act(self) -> None:
        raise NotImplementedError


class FewShotHook(PeriodicHook):
    """Logs `novel_val/<classifier>_<shots>shot_top1` and `_top5`. It changes nothing in the run."""

    def __init__(self, model: RegionClassifier, benchmark: Benchmark, period: int) -> None:
        super().__init__(period)
        self.model, self.benchmark = model, benchmark

    def act(self) -> None:
        episodes = self.model.cfg.EPISODES.VAL_COUNT
        for row in FewShotEvaluation(self.model, self.benchmark).rows("novel_val", episodes):
            if row["protocol"] != "disjoint":
                name = f"novel_val/{row['classifier']}_{row['shots']}shot"
                scalars = {f"{name}_{metric}": row[metric] for metric in ("top1", "top5")}
                self.trainer.storage.put_scalars(**scalars, smoothing_hint=False)
