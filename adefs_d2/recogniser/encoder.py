"""A model with the way in which users' tight boxes become its crop boxes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from adefs_d2.common.errors import UserError
from adefs_d2.data.datasets import Record
from adefs_d2.data.views import corners, grow_boxes, origins_and_sides
from adefs_d2.modeling import RegionClassifier
from adefs_d2.modeling.postprocessing import Output
from adefs_d2.recogniser.inputs import Photo

BOX_GROWTH = 1.35  # of each side. The poolings expect a loose crop box, and users draw tight ones.


@dataclass
class Encoder:
    """Runs `model`, which `settings` built, on photos and their boxes."""

    model: RegionClassifier
    settings: dict[str, Any]
    box_growth: float = BOX_GROWTH

    def __post_init__(self) -> None:
        self.model.requires_grad_(False).eval()

    @property
    def widths(self) -> tuple[int, int]:
        """Of a box's pooled vector and its summary, which is empty without a window of its own."""
        heads, by_region = self.model.roi_heads, self.model.test_mapper.framing.by_region
        channels = self.model.backbone.output_shape()[heads.in_features[-1]].channels
        return heads.feature_size, channels * by_region

    def describe(self, photos: Sequence[Photo]) -> Iterator[tuple[Photo, Output]]:
        """Each photo with the model's output for its boxes, on the CPU."""
        total = sum(len(photo.boxes) for photo in photos)
        with tqdm(total=total, unit="region", leave=False, disable=None, delay=1) as progress:
            for record, output in self.model.describe(map(self._record, photos)):
                if isinstance(output, UserError):
                    raise output
                instances = output["instances"] = output["instances"].to("cpu")
                if not (
                    instances.features.isfinite().all() and instances.summaries.isfinite().all()
                ):
                    raise UserError("The model's features are not finite: its weights are damaged.")
                progress.update(len(instances))
                yield record["photo"], output

    def embed(self, photos: Sequence[Photo]) -> Iterator[tuple[Tensor, Tensor]]:
        """For each photo, its boxes' pooled vectors and summaries."""
        for _, output in self.describe(photos):
            yield output["instances"].features, output["instances"].summaries

    def _record(self, photo: Photo) -> Record:
        height, width = photo.size
        tight = corners(torch.tensor(photo.boxes).float())
        crop_boxes = grow_boxes(tight, self.box_growth, tight.new_tensor([width, height]))
        return {
            "photo": photo,
            "read": photo.read,
            "height": height,
            "width": width,
            "proposal_boxes": origins_and_sides(crop_boxes),
        }
