"""Ids for a shard's images and annotations that no other shard uses, so that results join."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Any

from msgspec.structs import replace

from adefs_d2.common.shards import Shard
from adefs_d2.sources.base import Source
from adefs_d2.sources.label_files import LabelFiles
from adefs_d2.sources.records import LabelledImage


def with_shard_ids(
    images: Iterable[LabelledImage], shard: Shard, sources: Iterable[Source]
) -> Iterator[LabelledImage]:
    """An id is kept if `sources`, the input of all shards, have it exactly once."""
    sheets = [sheet for item in sources if isinstance(item, LabelFiles) for sheet in item.sheets]
    image_id = _numbering(shard, (sheet.id for sheet in sheets))
    annotation_id = _numbering(shard, (shape.id for sheet in sheets for shape in sheet.shapes))
    for image in images:
        segments = [replace(segment, id=annotation_id(segment.id)) for segment in image.segments]
        yield replace(image, id=image_id(image.id), segments=segments)


def _numbering(shard: Shard, listed: Iterable[int | str | None]) -> Callable[[Any], Any]:
    uses = Counter(number for number in listed if number is not None)
    last = max((number for number in uses if isinstance(number, int)), default=0)
    fresh = count(last + shard.number, shard.count)
    return lambda wanted: wanted if uses[wanted] == 1 else next(fresh)
