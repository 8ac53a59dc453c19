"""A model with the way in which users' tight boxes become its crop boxes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from adefs_d2.common.errors import UserError
from adefs_d2.common.images import Window
from adefs_d2.data.datasets import Record
from adefs_d2.data.views import corners, grow_boxes, origins_and_sides
from adefs_d2.modeling import RegionClassifier
from adefs_d2.modeling.pooling import TIGHT_BOX_GROWTH
from adefs_d2.modeling.postprocessing import Output
from adefs_d2.recogniser.further_encoders import FurtherEncoders
from adefs_d2.recogniser.progress import with_progress
from adefs_d2.sources import LabelledImage

HUGE_PIXELS = 30_000_000  # decoded, they take four bytes each


@dataclass
class Encoder:
    """Runs `model`, which `settings` built, on photos and their boxes."""

    model: RegionClassifier
    settings: dict[str, Any]
    box_growth: float = TIGHT_BOX_GROWTH
    further: FurtherEncoders | None = None

    def __post_init__(self) -> None:
        self.model.requires_grad_(False).eval()
        self.model.roi_heads.encoders = self.further

    @property
    def widths(self) -> tuple[int, int]:
        """Of a box's pooled vector and its summary, which is empty without a window of its own."""
        heads, by_region = self.model.roi_heads, self.model.test_mapper.framing.by_region
        channels = self.model.backbone.output_shape()[heads.in_features[-1]].channels
        return heads.feature_size, channels * by_region

    def prepare(self) -> None:
        """Build the further encoders now, or their damage would pass for a photo's."""
        if self.further:
            self.further.modules.eval()

    def describe(
        self,
        images: Iterable[LabelledImage],
        on_fault: Callable[[UserError], None] | None = None,
    ) -> Iterator[tuple[LabelledImage, Output]]:
        """Each image with the model's output for its segments' boxes, on the CPU.

        An image that fails to decode raises `UserError`, or is passed over after `on_fault`.
        """
        self.prepare()
        for record, output in self.model.describe(map(self._record, images)):
            if isinstance(output, UserError):
                if not on_fault:
                    raise output
                on_fault(output)
                continue
            instances = output["instances"] = output["instances"].to("cpu")
            if not (instances.features.isfinite().all() and instances.summaries.isfinite().all()):
                raise UserError("The model's features are not finite: its weights are damaged.")
            yield record["photo"], output

    def embed(self, images: Sequence[LabelledImage]) -> dict[str, Tensor]:
        """The vectors "pooled", "summaries" and any "encoded", with a row for each segment."""
        outputs = self.describe(with_progress(images, len(images)))
        fields = {"pooled": "features", "summaries": "summaries"}
        fields |= {"encoded": "encoded"} if self.further else {}
        rows = [[said["instances"].get(field) for field in fields.values()] for _, said in outputs]
        return dict(zip(fields, map(torch.cat, zip(*rows, strict=True)), strict=True))

    def _record(self, image: LabelledImage) -> Record:
        tight = corners(torch.tensor([segment.box for segment in image.segments]).float())
        limits = tight.new_tensor([image.width, image.height])
        crop_boxes, read = grow_boxes(tight, self.box_growth, limits), image.read
        left, top, right, bottom = 0, 0, image.width, image.height
        if part := self._part_to_read(crop_boxes, limits):
            (left, top, right, bottom), read = part, partial(image.read_window, part)
        return {
            "photo": image,
            "read": read,
            "height": bottom - top,
            "width": right - left,
            "proposal_boxes": origins_and_sides(crop_boxes - tight.new_tensor([left, top] * 2)),
        }

    def _part_to_read(self, crop_boxes: Tensor, limits: Tensor) -> Window | None:
        """Of a huge photo, the small part that holds all windows, which then stands for it.

        Not for a model with further heads, whose masks and boxes must refer to the whole photo.
        """
        framing = self.model.test_mapper.framing
        if limits.prod() < HUGE_PIXELS or not framing.by_region or self.model.all_sources:
            return None
        windows = framing.windows(crop_boxes, limits)
        # A JPEG decodes at down to an eighth, and whole blocks keep its pixels in place.
        start = ((windows[:, :2].amin(dim=0) / 8).floor() * 8 - 8).clamp(min=0)
        end = torch.minimum((windows[:, 2:].amax(dim=0) / 8).ceil() * 8 + 8, limits)
        left, top, right, bottom = torch.cat([start, end]).int().tolist()
        return (left, top, right, bottom) if 4 * (end - start).prod() < limits.prod() else None
