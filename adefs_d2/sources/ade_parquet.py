"""The Parquet copy of ADE20K's 2021 release, streamed a few rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import is_clutter
from adefs_d2.common.images import verified_size
from adefs_d2.sources.ade_common import LABEL_FAULTS, classes_of, parts_of, scene_name
from adefs_d2.sources.base import Source, SourceOptions, Task, register_source
from adefs_d2.sources.label_runs import read_label_runs
from adefs_d2.sources.records import LabelledImage

COLUMNS = ["image", "segmentations", "filename", "scene", "objects"]


@register_source
class AdeParquet(Source):
    """The Hugging Face copy, whose rows hold the images too."""

    dataset = "ade"
    found_from_inside = False

    def __init__(self, root: Path, given: Path, options: SourceOptions) -> None:
        super().__init__(root, given, options)
        self.image_root = None

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(_shards(path))

    def tasks(self) -> tuple[Iterator[Task], int]:
        count = 0
        for shard in _shards(self.root):
            with _open_shard(shard) as table:
                if absent := set(COLUMNS) - set(table.schema_arrow.names):
                    raise UserError(f"{shard} is not ADE20K: it has no column {min(absent)!r}.")
                if not _has_documented_types(table.schema_arrow):
                    raise UserError(f"{shard} is not laid out like the copy 1aurent/ADE20K.")
                count += table.metadata.num_rows
        return self._stream(), count

    def _stream(self) -> Iterator[Task]:
        for shard in _shards(self.root):
            with _open_shard(shard) as table:
                for batch in table.iter_batches(batch_size=16, columns=COLUMNS):
                    for row in batch.to_pylist():
                        yield Task(row["filename"] or "unnamed.jpg", (shard,), row)

    def read(self, task: Task) -> LabelledImage:
        row, name = task.payload, f"{task.name} in {task.files[0]}"
        content = (row["image"] or {}).get("bytes")
        label_maps = [item.get("bytes") for item in row["segmentations"] or [] if item]
        if not content or not any(label_maps[:1]):
            raise UserError(f"{name} lacks its image or its label map.")
        size, objects = verified_size(content, name), row["objects"] or []
        try:
            classes, parts = classes_of(objects), parts_of(objects, "is_part_of")
        except LABEL_FAULTS as error:
            raise UserError(f"The objects of {name} are damaged: {error!r}.") from error
        return LabelledImage(
            task.name,
            *size,
            scene_name(row["scene"]),
            # The label maps of the parts follow that of the objects.
            label_map=read_label_runs(label_maps[0], f"The label map of {name}", size),
            parts=parts,
            classes=classes,
            content=content,
        )


def _has_documented_types(schema: Any) -> bool:
    image, label_maps = (str(schema.field(name).type) for name in ("image", "segmentations"))
    return image.startswith("struct<") and "list<" in label_maps and "struct<" in label_maps


def _shards(path: Path) -> list[Path]:
    if path.suffix == ".parquet" and path.is_file():
        return [path]
    return sorted(shard for shard in path.glob("*.parquet") if not is_clutter(shard.name))


@contextmanager
def _open_shard(path: Path) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20) as table:
            yield table
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path} is damaged ({error}). Download it again.") from error
