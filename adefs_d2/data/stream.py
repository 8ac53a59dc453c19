"""Runs work on the views of many records: threads decode ahead, and batches span records."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from threading import Lock
from typing import Generic, TypeVar

from adefs_d2.common.errors import UserError
from adefs_d2.common.parallel import DECODERS, map_ahead
from adefs_d2.common.windows import LARGE_PIXELS
from adefs_d2.data.batch import Batch, collate
from adefs_d2.data.datasets import Record
from adefs_d2.data.mapper import MappedView, RegionMapper
from adefs_d2.data.views import View

WINDOWS_PER_DECODING = 64  # bounds the memory that an image with many boxes takes
T = TypeVar("T")


@dataclass
class Processed(Generic[T]):
    """A record, with a result for each of its views, or the reason why it could not be read."""

    record: Record
    views: list[View] = field(default_factory=list)
    results: list[T] = field(default_factory=list)
    error: UserError | None = None
    is_mapped: bool = False  # all of its views are known


def process_records(
    records: Iterable[Record],
    mapper: RegionMapper,
    work: Callable[[Batch], Sequence[T]],
    batch_size: int,
    multiple: int,
) -> Iterator[Processed[T]]:
    """Each record in order, as soon as it is done. `work` gives one result for each view.

    A record needs at least one crop box. Whole images go one at a time, since padding to a
    neighbour's size would change their features.
    """
    batch_size = batch_size if mapper.framing.by_region else 1
    unfinished: deque[Processed[T]] = deque()
    waiting: list[tuple[Processed[T], MappedView]] = []

    def run_batch() -> None:
        owners, items = zip(*waiting[:batch_size], strict=True)
        del waiting[:batch_size]
        for owner, result in zip(owners, work(collate(items, multiple)), strict=True):
            owner.results.append(result)

    for owner, items in _mapped_ahead(records, mapper):
        if not unfinished or unfinished[-1] is not owner:
            unfinished.append(owner)
        owner.views += [item.view for item in items]
        waiting += [(owner, item) for item in items]
        while len(waiting) >= batch_size:
            run_batch()
        while unfinished and _is_done(unfinished[0]):
            yield unfinished.popleft()
    if waiting:
        run_batch()
    yield from unfinished


def _is_done(item: Processed) -> bool:
    return item.is_mapped and len(item.results) == len(item.views)


def _mapped_ahead(
    records: Iterable[Record], mapper: RegionMapper
) -> Iterator[tuple[Processed, list[MappedView]]]:
    def pieces() -> Iterator[tuple[Processed, slice]]:
        for record in records:
            owner: Processed = Processed(record)
            count = len(record["proposal_boxes"])
            size = WINDOWS_PER_DECODING if mapper.framing.by_region else count
            yield from ((owner, slice(start, start + size)) for start in range(0, count, size))

    one_at_a_time = Lock()

    def map_piece(piece: tuple[Processed, slice]) -> list[MappedView] | UserError:
        record, rows = piece[0].record, piece[1]
        is_large = record["height"] * record["width"] > LARGE_PIXELS
        try:
            with one_at_a_time if is_large else nullcontext():
                return mapper(record | {"proposal_boxes": record["proposal_boxes"][rows]})
        except UserError as error:
            return error

    with ThreadPoolExecutor(DECODERS) as pool:
        for (owner, rows), mapped in map_ahead(pool, map_piece, pieces(), 8 + DECODERS):
            owner.is_mapped = rows.stop >= len(owner.record["proposal_boxes"])
            if isinstance(mapped, UserError):
                owner.error, mapped = mapped, []
            yield owner, mapped
