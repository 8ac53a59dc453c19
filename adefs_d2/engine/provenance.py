"""What a model has seen, so that its results are marked and its novel classes are novel."""

import msgspec
import numpy as np
from detectron2.config import CfgNode

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.common.errors import UserError, some_of
from adefs_d2.data.label_space import LabelSpace
from adefs_d2.data.registered import REGISTERED


class Provenance(msgspec.Struct):
    """Carried from checkpoint to checkpoint."""

    pretrained: bool = False
    trained_classes: list[tuple[str, int, str]] = []  # dataset, id, name
    trained_regions: bytes = b""  # `Benchmark.region_keys`; release 0.1.0 did not record them

    def including(self, labels: LabelSpace, region_keys: np.ndarray) -> "Provenance":
        """With these classes and regions trained on too."""
        own = [
            (labels.dataset, *pair)
            for pair in zip(labels.class_ids, labels.class_names, strict=True)
        ]
        keys = np.union1d(np.frombuffer(self.trained_regions, np.uint64), region_keys)
        return Provenance(self.pretrained, sorted({*self.trained_classes, *own}), keys.tobytes())

    def unseen_validation(self, benchmark: Benchmark) -> np.ndarray:
        """The base-val regions that were not trained on, as they may be in another build."""
        regions, trained = benchmark.regions_in("base_val"), self.trained_regions
        # Where a user's registered datasets overlap, that is the user's choice.
        if not trained or benchmark.info.dataset == REGISTERED:
            return regions
        # An annotation that the data holds twice can be on both sides, in any build.
        keys = benchmark.region_keys
        known = np.frombuffer(trained, np.uint64)
        return regions[
            ~np.isin(keys[regions], np.setdiff1d(known, keys[benchmark.regions_in("base_train")]))
        ]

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
    """That of a model which starts without MODEL.WEIGHTS."""
    return Provenance(cfg.MODEL.BACKBONE.NAME == "TimmTrunk" and cfg.MODEL.TIMM.PRETRAINED)
