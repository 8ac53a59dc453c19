"""Mapped images joined into a few tensors, in the loader's worker rather than in the step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from adefs_d2.data.datasets import Record

PAD_COLOUR = (124, 116, 104)  # about zero once normalised
Targets = dict[str, Tensor]


@dataclass
class CachedImage:
    """A feature map read from the cache, or the padded image from which to compute it."""

    entry: Path
    feature_map: Tensor | None
    image: Tensor | None


@dataclass
class Batch:
    file_names: list[str]
    images: Tensor | None  # (N, 3, H, W) bytes, channels last; None when `cached` is used
    cached: list[CachedImage]
    rois: Tensor  # (R, 5): the image's place in the batch, then the crop box's corners
    classes: Tensor  # (R,)
    regions: Tensor  # (R,) positions in the benchmark
    targets: dict[str, Targets]  # by source; "image" is the place in the batch of each row

    def __len__(self) -> int:
        return len(self.file_names)

    def to(self, device: torch.device) -> "Batch":
        return self._apply(lambda tensor: tensor.to(device, non_blocking=True))

    def pin_memory(self) -> "Batch":
        return self._apply(Tensor.pin_memory)

    def _apply(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        return replace(
            self,
            images=None if self.images is None else change(self.images),
            rois=change(self.rois),
            classes=change(self.classes),
            targets={
                name: {key: change(value) for key, value in targets.items()}
                for name, targets in self.targets.items()
            },
        )


def pad_images(images: Sequence[Tensor], multiple: int) -> Tensor:
    height, width = (
        -(-max(image.shape[axis] for image in images) // multiple) * multiple for axis in (1, 2)
    )
    padded = torch.empty(len(images), height, width, 3, dtype=torch.uint8)
    fill = torch.tensor(PAD_COLOUR, dtype=torch.uint8).repeat(width, 1)
    for canvas, image in zip(padded, images, strict=True):
        _, rows, columns = image.shape
        canvas[:rows, :columns] = image.permute(1, 2, 0)
        canvas[rows:] = fill
        canvas[:rows, columns:] = fill[columns:]
    return padded.permute(0, 3, 1, 2)


def pad_maps(maps: Sequence[Tensor]) -> Tensor:
    """Edges are repeated, as RoIAlign does itself: zeros would dim the regions at a border."""
    height, width = (max(item.shape[axis] for item in maps) for axis in (1, 2))
    padded = maps[0].new_empty(len(maps), height, width, len(maps[0]))
    for canvas, item in zip(padded, maps, strict=True):
        _, rows, columns = item.shape
        canvas[:rows, :columns] = item.permute(1, 2, 0)
        canvas[:rows, columns:] = canvas[:rows, columns - 1 : columns]
        canvas[rows:] = canvas[rows - 1]
    return padded.permute(0, 3, 1, 2)


def collate(inputs: Sequence[Record], multiple: int) -> Batch:
    """Images are padded to a `multiple` of pixels."""
    proposals = [item["proposals"] for item in inputs]
    boxes = torch.cat([item.proposal_boxes.tensor for item in proposals])
    cached = [
        CachedImage(
            item["cache_entry"],
            item["feature_map"],
            None if item["image"] is None else pad_images([item["image"]], multiple),
        )
        for item in inputs
        if item["cache_entry"]
    ]
    return Batch(
        file_names=[item["file_name"] for item in inputs],
        images=None if cached else pad_images([item["image"] for item in inputs], multiple),
        cached=cached,
        rois=torch.cat([_owners([len(item) for item in proposals])[:, None], boxes], dim=1),
        classes=torch.cat([item.gt_classes for item in proposals]),
        regions=torch.cat([item.regions for item in proposals]),
        targets={
            name: _join([item["targets"][name] for item in inputs]) for name in inputs[0]["targets"]
        },
    )


def _owners(counts: list[int]) -> Tensor:
    return torch.repeat_interleave(torch.tensor(counts))


def _join(targets: list[Targets]) -> Targets:
    joined = {key: torch.cat([item[key] for item in targets]) for key in targets[0]}
    return joined | {"image": _owners([len(item["weight"]) for item in targets])}
