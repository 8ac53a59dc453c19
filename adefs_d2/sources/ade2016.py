"""ADE20K, release of July 2016: label PNGs, and names in `index_ade20k.mat`."""

from pathlib import Path

import numpy as np

from adefs_d2.common.errors import UserError
from adefs_d2.common.images import verified_size
from adefs_d2.sources.ade2021 import Ade2021
from adefs_d2.sources.ade_common import list_images, scene_name
from adefs_d2.sources.base import Source, SourceOptions, Task, register_source
from adefs_d2.sources.label_runs import LabelRuns, read_label_runs
from adefs_d2.sources.matlab import read_variable
from adefs_d2.sources.records import ClassInfo, LabelledImage, Part

INDEX = "index_ade20k.mat"
INDEX_FIELDS = {"filename", "scene", "objectnames", "wordnet_synset"}
MAX_PART_PIECES = 100_000  # more is noise, and each piece costs a step in Python


@register_source
class Ade2016(Source):
    """Label PNGs, with `index_ade20k.mat` for names, scenes and WordNet chains."""

    def __init__(self, root: Path, given: Path, options: SourceOptions) -> None:
        super().__init__(root, given, options)
        index = read_variable(root / INDEX, "index", skip_large_fields=True)
        if not isinstance(index, dict) or not index.keys() >= INDEX_FIELDS:
            raise UserError(f"{root / INDEX} is not the index of ADE20K's 2016 release.")
        self.dataset = "generated" if index.get("generated") else "ade"
        if self.dataset == "generated":
            self.attribute_table = root / "attributes.csv"
        self.classes = [
            ClassInfo(number, str(name), _chain(synsets))
            for number, (name, synsets) in enumerate(
                zip(index["objectnames"], index["wordnet_synset"], strict=True), start=1
            )
        ]
        names, scenes = np.atleast_1d(index["filename"], index["scene"])
        self._full_count = len(names)
        self._scenes = {
            name.rpartition(".")[0]: scene_name(scene)
            for name, scene in zip(names, scenes, strict=True)
            if isinstance(scene, str)
        }

    @classmethod
    def recognises(cls, path: Path) -> bool:
        if Ade2021.recognises(path) or Ade2021.recognises(path / "images"):
            return False  # the 2021 release has this index too
        return (path / INDEX).is_file() or any(path.glob("images/*/?/*/ADE_*_seg.png"))

    def tasks(self) -> tuple[list[Task], int]:
        folder = self.root / "images" if self.given == self.root else self.given
        tasks = list_images(self.root, [folder], ["_seg.png", "_parts_1.png"])
        if len(tasks) < self._full_count:
            self.notes.append(
                f"Partial copy: {len(tasks):,} of the {self._full_count:,} images in {INDEX}."
            )
        return tasks, len(tasks)

    def read(self, task: Task) -> LabelledImage:
        photograph, label_file, parts_file = task.files
        size = verified_size(photograph)
        labels = self._read_labels(label_file, size)
        parts = []
        if parts_file.exists():
            parts = _parts(self._read_labels(parts_file, size), labels, parts_file)
        scene = self._scenes.get(photograph.stem, "")
        return LabelledImage(task.name, *size, scene, label_map=labels, parts=parts)

    def _read_labels(self, path: Path, size: tuple[int, int]) -> LabelRuns:
        labels = read_label_runs(path, path, size)
        if (largest := labels.class_ids.max()) > len(self.classes):
            raise UserError(f"{path} has class id {largest}, which {INDEX} does not list.")
        return labels


def _chain(synsets: object) -> list[str]:
    concepts = synsets.split(". ") if isinstance(synsets, str) else []
    return [concept.strip(" .") for concept in reversed(concepts) if concept.strip(" .")]


def _parts(parts: LabelRuns, objects: LabelRuns, path: Path) -> list[Part]:
    """Each part belongs to the class under most of it: the order in `_atr.txt` is unreliable."""
    order, first, boxes = parts.group(parts.components())
    if len(first) > MAX_PART_PIECES:
        raise UserError(f"{path} has {len(first):,} pieces; the limit is {MAX_PART_PIECES:,}.")
    owners = objects.class_ids[objects.run_at((parts.starts + parts.ends) // 2)]
    lengths = parts.ends - parts.starts
    return [
        Part(class_id, int(np.bincount(owners[runs], lengths[runs]).argmax()), tuple(box))
        for runs, box in zip(np.split(order, first[1:]), boxes.tolist(), strict=True)
        if (class_id := int(parts.class_ids[runs[0]]))
    ]
