"""Where the classes come from when Detectron2 builds our model from a config alone."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog

from adefs_d2.common.errors import UserError
from adefs_d2.data.catalog import open_training_set, register_benchmark
from adefs_d2.data.label_space import LabelSpace, make_label_space
from adefs_d2.modeling.earlier_settings import as_trained
from adefs_d2.modeling.query_head import NovelClasses, finetuned_classes
from adefs_d2.modeling.weight_files import read_weight_file

LABELS_KEY = "adefs_labels"  # in the metadata of a model's state dict


def as_stored(cfg: CfgNode) -> tuple[CfgNode, LabelSpace, NovelClasses | None]:
    """`cfg` as MODEL.WEIGHTS was trained, and its `find_classes`, from one reading of the file."""
    content = _whole_model_file(cfg)
    cfg = as_trained(cfg, content.get("settings", {}))
    return cfg, *find_classes(cfg, content)


def find_classes(
    cfg: CfgNode, content: Mapping[str, Any] | None = None
) -> tuple[LabelSpace, NovelClasses | None]:
    """Those stored in MODEL.WEIGHTS, else those of DATASETS.TRAIN, else NUM_CLASSES unnamed ones.

    It also registers DATASETS.ROOT, which Detectron2's loaders then find.
    """
    weights, root = cfg.MODEL.WEIGHTS, cfg.DATASETS.ROOT
    content = _whole_model_file(cfg) if content is None else content
    labels, novel = stored_labels(content, weights), finetuned_classes(content, weights)
    if root and (labels is None or Path(root).is_dir()):  # a trained model needs no dataset
        register_benchmark(root, image_root=cfg.DATASETS.IMAGE_ROOT)
    if labels is not None:
        return labels, novel
    if any(name in DatasetCatalog for name in cfg.DATASETS.TRAIN):
        dataset = open_training_set(cfg)
        return make_label_space(dataset, dataset.regions_in("base_train")), None
    numbers = list(range(cfg.MODEL.ROI_HEADS.NUM_CLASSES))
    return LabelSpace(class_ids=numbers, class_names=list(map(str, numbers)), has_masks=True), None


def stored_labels(content: Mapping[str, Any], path: object) -> LabelSpace | None:
    """From one of our checkpoints, or one that Detectron2's own checkpointer wrote of our model."""
    of_modules = getattr(content.get("model", content), "_metadata", {})
    stored = content.get("labels") or of_modules.get("", {}).get(LABELS_KEY)
    try:
        return None if stored is None else msgspec.convert(stored, LabelSpace)
    except msgspec.ValidationError as error:
        raise UserError(f"{path} is damaged: {error!r}.") from error


def _whole_model_file(cfg: CfgNode) -> Mapping[str, Any]:
    weights = cfg.MODEL.WEIGHTS
    is_local = Path(weights).suffix == ".pth" and "://" not in weights
    return read_weight_file(weights) if is_local and not cfg.MODEL.LOAD_TRUNK_ONLY else {}
