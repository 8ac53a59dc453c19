"""Fine-tunes on novel-val while the trunk trains."""

from detectron2.config import CfgNode
from detectron2.engine import EvalHook

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.fewshot.evaluation import FewShotEvaluation
from adefs_d2.modeling import RegionClassifier


def novel_val_figures(
    cfg: CfgNode, model: RegionClassifier, benchmark: Benchmark
) -> dict[str, float]:
    """`novel_val/<classifier>_<shots>shot_top1` and `_top5`. It changes nothing in the run."""
    rows = FewShotEvaluation(cfg, model, benchmark).rows("novel_val", cfg.EPISODES.VAL_COUNT)
    return {
        f"novel_val/{row.classifier}_{row.shots}shot_{metric}": getattr(row, metric)
        for row in rows
        if row.protocol != "disjoint"
        for metric in ("top1", "top5")
    }


class FewShotHook(EvalHook):
    """Logs `novel_val_figures` every TEST.EVAL_PERIOD steps of any Detectron2 trainer."""

    def __init__(self, cfg: CfgNode, model: RegionClassifier, benchmark: Benchmark) -> None:
        super().__init__(cfg.TEST.EVAL_PERIOD, lambda: novel_val_figures(cfg, model, benchmark))
