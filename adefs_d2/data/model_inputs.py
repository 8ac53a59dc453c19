"""Detectron2's model inputs as records, so that they take the same path as our loader's."""

import cv2
import numpy as np
import torch
from detectron2.structures import BitMasks, Boxes, BoxMode, Instances, pairwise_ioa, pairwise_iou
from pycocotools import mask as coco_mask
from torch import Tensor

from adefs_d2.benchmark.regions import draw_crop_box
from adefs_d2.common.errors import UserError
from adefs_d2.data.datasets import Record
from adefs_d2.data.label_space import LabelSpace
from adefs_d2.data.registered import compressed_mask, whole_pixels
from adefs_d2.data.views import corners, mirror_boxes, origins_and_sides

MATCHING_IOU = 0.3  # a crop box has an IoU of 1 / 2.7 with its object's tight box


def inference_record(item: Record, image: Tensor) -> Record:
    """The record of an input, in its output size. Without proposals it has no `proposal_boxes`."""
    height, width = item.get("height", image.shape[1]), item.get("width", image.shape[2])
    record = {"image": image, "height": height, "width": width}
    if "proposals" in item:
        scale = torch.tensor([width / image.shape[2], height / image.shape[1]] * 2)
        boxes = item["proposals"].proposal_boxes.tensor.detach().cpu() * scale
    elif "proposal_boxes" in item:  # a dataset's crop boxes, which `DatasetMapper` passes on
        boxes = _dataset_crop_boxes(item)
    else:
        return record
    if not (boxes.isfinite().all() and Boxes(boxes).nonempty().all()):
        raise UserError("Each proposal must be a box (x0, y0, x1, y1) with x0 < x1 and y0 < y1.")
    return record | {"proposal_boxes": origins_and_sides(boxes)}


def training_record(item: Record, labels: LabelSpace, rng: np.random.Generator) -> Record:
    """The record of an input with `instances`, in their coordinates, without pixels.

    Its crop boxes are its proposals, else the dataset's own, else drawn as the builder draws them.
    """
    instances: Instances = item["instances"].to("cpu")
    height, width = instances.image_size
    tight = instances.gt_boxes
    placed = _place_dataset_boxes(item, tight, height, width)
    if "proposals" in item:
        crop_boxes, owners = _match(
            item["proposals"].proposal_boxes.to("cpu"), tight, height, width, rng
        )
    else:
        crop_boxes = placed[0] if placed else _draw_crop_boxes(tight, height, width, rng)
        owners = list(range(len(tight)))

    def outline(mask: object) -> Record:
        return {"segmentation": {"counts": compressed_mask(mask, height, width)}}

    def annotation(index: int) -> Record:
        label = int(instances.gt_classes[index])
        of_class = labels.class_attributes[label] if labels.class_attributes else []
        region = {
            "id": f"{item.get('image_id')} {index}",
            "region": -1,
            "category_id": label,
            "bbox": origins_and_sides(tight.tensor[index : index + 1])[0].tolist(),
            "attributes": item.get("attributes") or of_class,
        }
        if not instances.has("gt_masks"):
            return region
        masks = instances.gt_masks
        is_pixels = isinstance(masks, BitMasks)
        return region | outline(masks.tensor[index].numpy() if is_pixels else masks.polygons[index])

    def moved(others: list[Record]) -> list[Record]:
        """Masks that `DatasetMapper` passes on untouched, if we can tell where they now lie."""
        return [
            other | outline(_resized_mask(other["segmentation"], height, width, placed[1]))
            for other in others
            if placed and "segmentation" in other
        ]

    return {
        "file_name": item.get("file_name", ""),
        "image_id": item.get("image_id", 0),
        "height": height,
        "width": width,
        "scene": item.get("scene", ""),
        "proposal_boxes": origins_and_sides(crop_boxes),
        "annotations": [annotation(index) for index in owners],
        "stuff": moved(item.get("stuff", [])),
        "ignore": moved(item.get("ignore", [])),
    }


def _dataset_crop_boxes(item: Record) -> Tensor:
    boxes = torch.as_tensor(item["proposal_boxes"]).float().reshape(-1, 4)
    return BoxMode.convert(boxes, item["proposal_bbox_mode"], BoxMode.XYXY_ABS)


def _place_dataset_boxes(
    item: Record, tight: Boxes, height: int, width: int
) -> tuple[Tensor, bool] | None:
    """The dataset's crop boxes in the mapped image, and whether that was mirrored."""
    if len(item.get("proposal_boxes", ())) != len(tight) or not len(tight):
        return None
    scale = torch.tensor([width / item["width"], height / item["height"]] * 2)
    boxes = _dataset_crop_boxes(item) * scale
    for candidate, mirrored in ((boxes, False), (mirror_boxes(boxes, width), True)):
        if _each_holds_its_own(Boxes(candidate), tight):
            return candidate, mirrored
    return None


def _each_holds_its_own(crop_boxes: Boxes, tight: Boxes) -> bool:
    same_count = len(crop_boxes) == len(tight)
    return same_count and bool((pairwise_ioa(crop_boxes, tight).diagonal() > 0.99).all())


def _match(
    proposals: Boxes, tight: Boxes, height: int, width: int, rng: np.random.Generator
) -> tuple[Tensor, list[int]]:
    """Crop boxes, and each one's object. There is no background class, so the rest are dropped."""
    if _each_holds_its_own(proposals, tight):
        return proposals.tensor, list(range(len(tight)))
    if not len(tight):
        return tight.tensor, []
    overlaps, owners = pairwise_iou(proposals, tight).max(dim=1)
    kept = overlaps >= MATCHING_IOU
    missed = sorted(set(range(len(tight))) - set(owners[kept].tolist()))
    drawn = _draw_crop_boxes(tight[missed], height, width, rng)
    return torch.cat([proposals.tensor[kept], drawn]), owners[kept].tolist() + missed


def _draw_crop_boxes(tight: Boxes, height: int, width: int, rng: np.random.Generator) -> Tensor:
    pixel_boxes = [whole_pixels(box, height, width) for box in tight.tensor.tolist()]
    drawn = torch.tensor([draw_crop_box(box, height, width, rng) for box in pixel_boxes])
    return corners(drawn.float().reshape(-1, 4))


def _resized_mask(mask: Record, height: int, width: int, mirrored: bool) -> np.ndarray:
    pixels = np.ascontiguousarray(coco_mask.decode(mask))
    pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    return pixels[:, ::-1] if mirrored else pixels
