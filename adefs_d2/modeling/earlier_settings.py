"""Keeps weights with the settings that they were trained with, where a shipped config has changed.

Release 0.1.0's configs differed from the papers' authors in a few values. Its checkpoints and
unfinished runs are still opened with configs of the same names.
"""

import logging
from collections.abc import Mapping
from functools import reduce
from typing import Any

from detectron2.config import CfgNode

logger = logging.getLogger(__name__)
# By key: the value then, which is also what a file without the key means, and the value now.
MODEL_CHANGES = {
    "INPUT.REGION.SHAPE": ("inner_square", "box"),
    "SUPERVISION.STUFF.MAX_STUFF_CLASSES": (35, 1000),
    "SUPERVISION.OBJECT_BACKGROUND.MAX_STUFF_CLASSES": (35, 1000),
}
TRAINING_CHANGES = {
    "SOLVER.LATER_EPOCHS_SHARE": (1.0, 2 / 3),
    "SUPERVISION.PARTS.NONE_IS_NEGATIVE": (False, True),
    "SUPERVISION.ROTATION.WEIGHT": (10.0, 1.2),
    "SUPERVISION.PATCH_LOCATION.WEIGHT": (1.0, 0.12),
    "SUPERVISION.HIERARCHY_EMBEDDING.WEIGHT": (1.0, 0.25),
    "SUPERVISION.STUFF.WEIGHT": (0.5, 0.1),
}


def as_trained(cfg: CfgNode, stored: Mapping[str, Any], *, resuming: bool = False) -> CfgNode:
    """`cfg` with the earlier value wherever it has today's and the `stored` settings do not."""
    earlier: list[object] = []
    for key, (then, now) in (MODEL_CHANGES | (TRAINING_CHANGES if resuming else {})).items():
        node = key.rpartition(".")[0]
        was_used = any(name.startswith(f"{node}.") for name in stored)  # a source may have been off
        current = reduce(getattr, key.split("."), cfg)
        if was_used and stored.get(key, then) == then and current == now:
            logger.warning("The weights were trained with %s %s, so that is used.", key, then)
            earlier += [key, then]
    if earlier:
        cfg = cfg.clone()
        cfg.defrost()
        cfg.merge_from_list(earlier)
        cfg.freeze()
    return cfg
