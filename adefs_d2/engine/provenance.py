"""What a model has seen, so that its results are marked and its novel classes are novel."""

import msgspec
from detectron2.config import CfgNode

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.common.errors import UserError, some_of
from adefs_d2.data.label_space import LabelSpace


class Provenance(msgspec.Struct):
    """Carried from checkpoint to checkpoint."""

    pretrained: bool = False
    trained_classes: list[tuple[str, int, str]] = []  # dataset, id, name

    def including(self, labels: LabelSpace) -> "Provenance":
        own = [
            (labels.dataset, *pair)
            for pair in zip(labels.class_ids, labels.class_names, strict=True)
        ]
        return Provenance(self.pretrained, sorted({*self.trained_classes, *own}))

    def check_unseen(self, benchmark: Benchmark, weights: object) -> None:
        """ADE's names repeat, so its classes compare by id; other datasets' by name."""
        is_ade = benchmark.info.dataset == "ade"
        ids = {key for dataset, key, _ in self.trained_classes if is_ade and dataset == "ade"}
        names = {
            name.split(",")[0].casefold()
            for dataset, _, name in self.trained_classes
            if not (is_ade and dataset == "ade")
        }
        seen = [
            item.name
            for item in benchmark.categories
            if item.split != "base"
            and (item.id in ids or item.name.split(",")[0].casefold() in names)
        ]
        if seen:
            raise UserError(
                f"{weights} was trained on classes that are novel in {benchmark.folder}: "
                f"{some_of(seen, separator='; ')}. Use the benchmark that it was trained on, or "
                "one whose novel classes it never saw."
            )


def first_provenance(cfg: CfgNode) -> Provenance:
    return Provenance(cfg.MODEL.BACKBONE.NAME == "TimmTrunk" and cfg.MODEL.TIMM.PRETRAINED)
