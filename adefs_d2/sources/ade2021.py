"""ADE20K, release of January 2021: label PNGs, and a JSON file for each image."""

import json
from pathlib import Path

from adefs_d2.common.errors import UserError
from adefs_d2.common.images import verified_size
from adefs_d2.sources.ade_common import (
    LABEL_FAULTS,
    as_list,
    classes_of,
    list_images,
    parts_of,
    scene_name,
)
from adefs_d2.sources.base import Source, Task, register_source
from adefs_d2.sources.label_runs import read_label_runs
from adefs_d2.sources.records import LabelledImage

LEVELS = ("images", "ADE")
SUBSETS = ("training", "validation")


@register_source
class Ade2021(Source):
    """Label PNGs, with a JSON file for each image."""

    dataset = "ade"

    @classmethod
    def recognises(cls, path: Path) -> bool:
        # Copies of `training` and `validation` alone count too, but not within the full layout.
        bare = path.parts[-2:] != LEVELS and any(
            any((path / subset).glob("*/*/ADE_*.json")) for subset in SUBSETS
        )
        return bare or path.joinpath(*LEVELS).is_dir()

    def tasks(self) -> tuple[list[Task], int]:
        top = self.root.joinpath(*LEVELS)
        whole = [top] if top.is_dir() else [self.root / subset for subset in SUBSETS]
        folders = whole if self.given == self.root else [self.given]
        tasks = list_images(self.root, folders, ["_seg.png", ".json"])
        return tasks, len(tasks)

    def read(self, task: Task) -> LabelledImage:
        photograph, label_file, json_file = task.files
        size = verified_size(photograph)
        try:
            # Free-text fields hold bytes that are not UTF-8; the fields used here are ASCII.
            text = json_file.read_text(encoding="utf-8-sig", errors="replace")
            annotation = json.loads(text)["annotation"]
            objects = as_list(annotation.get("object"))
            classes, parts = classes_of(objects), parts_of(objects, "ispartof")
        except FileNotFoundError:
            raise UserError(f"{json_file} is missing.") from None
        except (OSError, *LABEL_FAULTS) as error:
            raise UserError(f"{json_file} is damaged: {error!r}.") from error
        return LabelledImage(
            task.name,
            *size,
            scene_name(annotation.get("scene")),
            label_map=read_label_runs(label_file, label_file, size),
            parts=parts,
            classes=classes,
        )
