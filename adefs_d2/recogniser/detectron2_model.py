"""A recogniser as a model that Detectron2 builds, for `DefaultPredictor` and `COCOEvaluator`."""

from collections.abc import Sequence
from pathlib import Path

import torch
from detectron2.config import CfgNode, get_cfg
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.modeling import META_ARCH_REGISTRY
from torch import nn

from adefs_d2.common.errors import UserError, some_of
from adefs_d2.config.machine import default_device
from adefs_d2.data.datasets import Record
from adefs_d2.modeling.postprocessing import Output
from adefs_d2.recogniser.teaching import Recogniser
from adefs_d2.sources import class_key
from adefs_d2.sources.photos import PathLike


def finder_config(recogniser: PathLike, dataset: str | None = None) -> CfgNode:
    """The config of a model that finds what the file `recogniser` was taught.

    Args:
        dataset: a registered one. `pred_classes` then count its `thing_classes`, as
            `COCOEvaluator` expects, and not the recogniser's `labels`.
    """
    cfg = get_cfg()
    cfg.MODEL.META_ARCHITECTURE, cfg.MODEL.RECOGNISER = TaughtFinder.__name__, str(recogniser)
    cfg.MODEL.DEVICE = default_device()
    cfg.INPUT.FORMAT, cfg.INPUT.MIN_SIZE_TEST = "RGB", 0  # the model chooses its own scales
    cfg.DATASETS.TEST = (dataset,) if dataset else ()
    return cfg


@META_ARCH_REGISTRY.register()
class TaughtFinder(nn.Module):
    """The `RegionClassifier` of the file MODEL.RECOGNISER, fed by its proposal generator.

    Like Detectron2's own detectors, it returns low scores too: up to TEST.DETECTIONS_PER_IMAGE.
    """

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        recogniser = Recogniser.load(Path(cfg.MODEL.RECOGNISER), device=cfg.MODEL.DEVICE)
        self.model = model = recogniser.encoder.model
        model.proposal_generator = recogniser.proposal_generator()
        model.input_format, model.max_detections = cfg.INPUT.FORMAT, cfg.TEST.DETECTIONS_PER_IMAGE
        self.class_names = _dataset_classes(cfg.DATASETS.TEST) or recogniser.labels
        places = {class_key(name): place for place, name in enumerate(self.class_names)}
        if lacking := [label for label in recogniser.labels if class_key(label) not in places]:
            raise UserError(f"DATASETS.TEST has no class called {some_of(lacking)}.")
        self.places = torch.tensor([places[class_key(label)] for label in recogniser.labels])

    def forward(self, inputs: Sequence[Record]) -> list[Output]:
        outputs = self.model.eval()(inputs)
        for output in outputs:
            instances = output["instances"]
            instances.pred_classes = self.places[instances.pred_classes.cpu()]
            output["names"] = output["names"] | {"pred_classes": self.class_names}
        return outputs


def _dataset_classes(datasets: Sequence[str]) -> list[str]:
    if not datasets:
        return []
    if not MetadataCatalog.get(datasets[0]).get("thing_classes"):
        DatasetCatalog.get(datasets[0])  # a COCO file's classes are known once it has been read
    return MetadataCatalog.get(datasets[0]).thing_classes
