"""Mapped views joined into a few tensors, in the loader's worker rather than in the step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from adefs_d2.data.mapper import MappedView, Targets
from adefs_d2.data.views import View

PAD_COLOUR = (124, 116, 104)  # about zero once normalised


@dataclass
class CachedImage:
    """A feature map read from the cache, or the padded image from which to compute it."""

    entry: Path
    feature_map: Tensor | None
    image: Tensor | None


@dataclass
class Batch:
    """N views with R regions in all. The model takes one in place of a list of dicts."""

    file_names: list[str]
    views: list[View]
    counts: list[int]  # of each view's regions
    images: Tensor | None  # (N, 3, H, W) RGB, channels last; None when `cached` is used
    cached: list[CachedImage]
    rois: Tensor  # (R, 5): the view's place in the batch, then the crop box's corners
    classes: Tensor  # (R,), or empty without labels
    regions: Tensor  # likewise: positions in the benchmark
    targets: dict[str, Targets]  # by source; "image" is the place in the batch of each row

    def __len__(self) -> int:
        return len(self.views)

    @property
    def sizes(self) -> list[tuple[int, int]]:
        """Each view's height and width, without padding."""
        return [(view.height, view.width) for view in self.views]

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
    """(N, 3, H, W), padded below and to the right to a `multiple` of pixels."""
    height, width = (
        -(-max(image.shape[axis] for image in images) // multiple) * multiple for axis in (1, 2)
    )
    padded = images[0].new_empty(len(images), height, width, 3)
    fill = padded.new_tensor(PAD_COLOUR).repeat(width, 1)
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


def collate(items: Sequence[MappedView], multiple: int) -> Batch:
    """Images are padded to a `multiple` of pixels."""
    cached = [
        CachedImage(
            item.cache_entry,
            item.feature_map,
            None if item.image is None else pad_images([item.image], multiple),
        )
        for item in items
        if item.cache_entry
    ]
    images = [item.image for item in items if item.image is not None]
    return Batch(
        file_names=[item.file_name for item in items],
        views=[item.view for item in items],
        counts=[len(item.crop_boxes) for item in items],
        images=pad_images(images, multiple) if images and not cached else None,
        cached=cached,
        rois=rois_of([item.crop_boxes for item in items]),
        classes=torch.tensor([n for item in items for n in item.classes], dtype=torch.int64),
        regions=torch.tensor([n for item in items for n in item.regions], dtype=torch.int64),
        targets={name: _join([item.targets[name] for item in items]) for name in items[0].targets},
    )


def rois_of(boxes: Sequence[Tensor]) -> Tensor:
    """RoIAlign's (R, 5) rows from each image's corner boxes."""
    owners = _owners([len(item) for item in boxes]).to(boxes[0].device, non_blocking=True)
    return torch.cat([owners[:, None], torch.cat(list(boxes))], dim=1)


def _owners(counts: list[int]) -> Tensor:
    return torch.repeat_interleave(torch.tensor(counts))


def _join(targets: list[Targets]) -> Targets:
    joined = {key: torch.cat([item[key] for item in targets]) for key in targets[0]}
    return joined | {"image": _owners([len(item["weight"]) for item in targets])}
