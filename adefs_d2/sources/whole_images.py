"""What CUB and SUN share: one class for each image, and copies that are often partial."""

from collections.abc import Sequence
from pathlib import Path

from adefs_d2.common.errors import UserError, some_of
from adefs_d2.common.images import verified_size
from adefs_d2.sources.base import Source, Task
from adefs_d2.sources.records import LabelledImage, Segment, touched_pixels
from adefs_d2.sources.shapes import clip_box


class WholeImageSource(Source):
    """A dataset in which each image is one region."""

    whole_images = True

    def list_images(
        self,
        folder: Path,
        names: Sequence[str],
        class_ids: Sequence[int],
        boxes: Sequence[list[float] | None],
        attributes: Sequence[list[float] | None],
    ) -> None:
        """Keep the images that are present, and note those that are not."""
        self.image_root = folder
        self._tasks = [
            Task(name, (folder / name,), labels)
            for name, *labels in zip(names, class_ids, boxes, attributes, strict=True)
            if (folder / name).is_file()
        ]
        if not self._tasks:
            raise UserError(
                f"None of the {len(names):,} images is in {folder}. Give the folder with --images."
            )
        if len(self._tasks) < len(names):
            present = {task.payload[0] for task in self._tasks}
            absent = [item.name for item in self.classes if item.id not in present]
            self.classes = [item for item in self.classes if item.id in present]
            self.notes.append(
                f"Partial copy: {len(names) - len(self._tasks):,} of {len(names):,} images are "
                f"missing; {len(absent)} classes have none ({some_of(absent, 3)})."
            )

    def tasks(self) -> tuple[list[Task], int]:
        return self._tasks, len(self._tasks)

    def read(self, task: Task) -> LabelledImage:
        (class_id, bbox, attributes), path = task.payload, task.files[0]
        height, width = size = verified_size(path)
        whole = (0, 0, width, height)
        box = touched_pixels(clip_box(bbox, size, f"The box of {path}")) if bbox else whole
        crop_box = box if self.options.box_crop else whole
        segment = Segment(class_id, box, box[2] * box[3], crop_box=crop_box)
        return LabelledImage(
            task.name, *size, segments=[segment], attributes=attributes, is_whole=box == whole
        )
