"""What the heads of a checkpoint say beside the class, as plain values."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from adefs_d2.data.registered import compressed_mask
from adefs_d2.data.views import origins_and_sides
from adefs_d2.modeling.postprocessing import CellMap, Output, paste_masks

LIKELY = 0.5  # the least probability of an attribute or a part that is reported
# A prediction has these already, or they are not for people to read.
NOT_DETAILS = {
    *("pred_classes", "scores", "pred_probabilities", "familiarity"),
    *("pred_boxes", "proposal_boxes", "pred_masks", "mask_boxes", "features", "summaries"),
}


def region_details(output: Output, index: int, *, refines_boxes: bool) -> dict[str, Any]:
    """`refined_box`, `mask`, `attributes`, `hierarchy`, `parts` and any plugin's field."""
    instance = output["instances"][index]
    details: dict[str, Any] = {}
    if refines_boxes:
        box = origins_and_sides(instance.pred_boxes.tensor)[0]
        details["refined_box"] = [round(value, 1) for value in box.tolist()]
    if instance.has("pred_masks"):
        details["mask"] = _run_lengths(paste_masks(instance)[0].numpy())
    for field, rows in instance.get_fields().items():
        if field not in NOT_DETAILS:
            details[field.removeprefix("pred_")] = _plain(rows[0], output["names"].get(field))
    return details


def image_details(output: Output) -> dict[str, Any]:
    """`scene`, `segmentation` and any plugin's field for the whole image."""
    details = {
        field.removeprefix("pred_"): _plain(value, output["names"].get(field))
        for field, value in output.items()
        if field not in ("instances", "names", "scene_probabilities")
        and not isinstance(value, CellMap)
    }
    if "sem_seg" in output:
        labels, names = cell_labels(output["sem_seg"]), output["names"]["sem_seg"]
        present, counts = np.unique(labels, return_counts=True)
        details["segmentation"] = [
            {
                "label": names[label],
                "share": round(count / labels.size, 4),
                "mask": _run_lengths(labels == label),
            }
            for count, label in sorted(zip(counts.tolist(), present.tolist(), strict=True))[::-1]
        ]
    return details


def cell_labels(logits: CellMap) -> np.ndarray:
    """The best class of each cell, on a grid that covers the whole image."""
    labels = CellMap(logits.values.argmax(dim=0), logits.extent)
    return labels.enlarged(*map(math.ceil, logits.extent)).cpu().numpy()


def _plain(value: Any, names: Sequence[Any] | None) -> Any:
    """With names: the likely ones for probabilities, and the chosen ones for numbers."""
    if not isinstance(value, Tensor):
        return value
    if names is None:
        return (
            value.double().round(decimals=6).tolist()
            if value.is_floating_point()
            else value.tolist()
        )
    if value.is_floating_point():
        ranked = sorted(zip(value.tolist(), names, strict=True), key=lambda pair: -pair[0])
        return {name: round(chance, 3) for chance, name in ranked if chance >= LIKELY}
    if value.ndim == 0:
        return names[int(value)]
    return [level[number] for level, number in zip(names, value.tolist(), strict=True)]


def _run_lengths(mask: np.ndarray) -> dict[str, Any]:
    return {"size": list(mask.shape), "counts": compressed_mask(mask, *mask.shape)}
