"""Embeds many photos: threads decode and crop ahead, while the trunk works on full batches."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import torch
from torch import Tensor
from tqdm import tqdm

from adefs_d2.common.errors import UserError
from adefs_d2.common.parallel import map_ahead
from adefs_d2.data.views import to_tensor
from adefs_d2.recogniser.embedder import Embedder
from adefs_d2.recogniser.inputs import DECODERS, Photo

BATCH_SIZE = {"cpu": 8, "cuda": 64}  # windows
WINDOWS_PER_DECODING = 64  # bounds the memory that an image with many boxes takes

Views = tuple[Tensor, Tensor]


@torch.no_grad()
def embed_photos(embedder: Embedder, photos: Sequence[Photo]) -> Iterator[tuple[Tensor, Tensor]]:
    """Batches of pooled vectors and summaries on the CPU, in the order of the photos' boxes."""
    model, views = embedder.model, _decoded_ahead(embedder, photos)
    if embedder.has_windows:
        views = _batched(views, BATCH_SIZE[model.device.type])
    total = sum(len(photo.boxes) for photo in photos)
    with tqdm(total=total, unit="region", leave=False, disable=None, delay=1) as progress:
        for pixels, crop_boxes in views:
            pixels = pixels.to(model.device, memory_format=torch.channels_last)
            with model.autocast():
                pooled, summaries = embedder.embed(pixels, crop_boxes.to(model.device))
            if not (pooled.isfinite().all() and summaries.isfinite().all()):
                raise UserError("The model's features are not finite: its weights are damaged.")
            progress.update(len(pooled))
            yield pooled.cpu(), summaries.cpu()


def _decoded_ahead(embedder: Embedder, photos: Sequence[Photo]) -> Iterator[Views]:
    def decode(job: tuple[Photo, Tensor]) -> Views:
        photo, boxes = job
        image = photo.read(embedder.needed_scale(boxes, photo.size))
        return embedder.views(to_tensor(image), boxes, photo.size)

    def pieces(photo: Photo) -> Sequence[Tensor]:
        boxes = torch.tensor(photo.boxes).float()
        return boxes.split(WINDOWS_PER_DECODING if embedder.has_windows else len(boxes))

    jobs = ((photo, boxes) for photo in photos for boxes in pieces(photo))
    with ThreadPoolExecutor(DECODERS) as pool:
        yield from (views for _, views in map_ahead(pool, decode, jobs, 8 + DECODERS))


def _batched(views: Iterable[Views], size: int) -> Iterator[Views]:
    windows = (window for pixels, boxes in views for window in zip(pixels, boxes, strict=True))
    while batch := list(islice(windows, size)):
        pixels, boxes = zip(*batch, strict=True)
        yield torch.stack(pixels), torch.stack(boxes)
