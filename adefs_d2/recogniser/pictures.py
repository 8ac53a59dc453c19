"""Draws predictions on their images."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from PIL import Image
from pycocotools import mask as coco_mask

from adefs_d2.modeling.postprocessing import Output
from adefs_d2.recogniser.details import cell_labels
from adefs_d2.recogniser.predictions import Prediction, first_synonym
from adefs_d2.sources import LabelledImage
from adefs_d2.visualize.drawing import (
    Corners,
    DrawnObject,
    decoding_scale,
    draw_objects,
)
from adefs_d2.visualize.heads import RegionAnswer, Segmentation, draw_heads

DRAWN_OTHERWISE = ("refined_box", "scene", "segmentation")  # so not among a region's words


def draw_predictions(
    photo: LabelledImage, output: Output, predictions: Sequence[Prediction]
) -> Image.Image:
    """The photo with its labels, and with whatever a checkpoint's other heads say."""
    size = photo.height, photo.width
    scale = decoding_scale(size)
    pixels, names = photo.read(scale), output["names"]
    objects = [_drawn(item, names["pred_classes"], round(1 / scale)) for item in predictions]
    if not predictions[0].details:
        return draw_objects(pixels, objects, size=size)
    regions = [
        RegionAnswer(
            replace(drawn, name=first_synonym(drawn.name)),
            {k: v for k, v in item.words.items() if k not in DRAWN_OTHERWISE},
        )
        for drawn, item in zip(objects, predictions, strict=True)
    ]
    segmentation = None
    if classes := names.get("sem_seg"):
        background = len(classes) - 1 if classes[-1] == "background" else None
        segmentation = Segmentation(
            cell_labels(output["sem_seg"]), list(map(first_synonym, classes)), background
        )
    return draw_heads(
        pixels,
        regions,
        segmentation=segmentation,
        scene=output.get("scene"),
        title=Path(photo.name).name,
        size=size,
    )


def _drawn(item: Prediction, labels: list[str], mask_step: int) -> DrawnObject:
    refined, mask = item.details.get("refined_box"), item.details.get("mask")
    # A small box has no room for the nearest class.
    unknown = "unknown" if item.box else item.caption
    return DrawnObject(
        item.label or unknown,
        labels.index(item.label) if item.label else None,
        item.probability if item.label else None,
        box=_corners(refined or item.box),
        mask=coco_mask.decode(mask)[::mask_step, ::mask_step] > 0 if mask else None,
        given_box=_corners(item.box) if refined else None,
    )


def _corners(box: Sequence[float] | None) -> Corners | None:
    return (box[0], box[1], box[0] + box[2], box[1] + box[3]) if box else None
