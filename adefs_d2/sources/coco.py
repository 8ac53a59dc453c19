"""COCO and LVIS JSON, with polygons, run lengths or boxes only."""

from pathlib import Path

import numpy as np
from pycocotools import mask as coco_mask

from adefs_d2.common.errors import UserError
from adefs_d2.common.images import verified_size
from adefs_d2.common.masks import decode_counts
from adefs_d2.sources.base import Source, SourceOptions, Task, register_source
from adefs_d2.sources.coco_file import CocoAnnotation, CocoRle, find_image_folder, read_coco_file
from adefs_d2.sources.records import ClassInfo, LabelledImage, Segment


@register_source
class Coco(Source):
    dataset = "coco"
    found_from_inside = False

    def __init__(self, root: Path, given: Path, options: SourceOptions) -> None:
        super().__init__(root, given, options)
        content = read_coco_file(root)
        self.image_root = folder = find_image_folder(root, content, options.images)
        self.classes = [
            ClassInfo(category.id, category.name.strip(), synset=category.synset or "")
            for category in content.categories
        ]
        annotations = content.annotations_by_image()
        self._tasks = [
            Task(image.path, (folder / image.path,), (image, annotations[image.id]))
            for image in content.images
        ]

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return path.suffix.lower() == ".json" and path.is_file()

    def tasks(self) -> tuple[list[Task], int]:
        return self._tasks, len(self._tasks)

    def read(self, task: Task) -> LabelledImage:
        (image, annotations), path = task.payload, task.files[0]
        size = verified_size(path)
        image.check_size(size, path)
        segments = [_segment(annotation, size, path) for annotation in annotations]
        return LabelledImage(task.name, *size, segments=segments)


def _segment(annotation: CocoAnnotation, size: tuple[int, int], path: Path) -> Segment:
    assert annotation.category_id is not None
    mask = _mask(annotation, size, path)
    area = int(coco_mask.area(mask)) if mask else 0
    if area and not annotation.bbox:
        annotation.bbox = coco_mask.toBbox(mask).tolist()
    box = annotation.pixel_box(size, path)
    counts = mask["counts"].decode() if mask and area else None
    is_region = not annotation.iscrowd
    return Segment(annotation.category_id, box, area or box[2] * box[3], counts, is_region)


def _mask(annotation: CocoAnnotation, size: tuple[int, int], path: Path) -> dict | None:
    """Checked here, because pycocotools' C code trusts lengths and coordinates."""
    shapes = annotation.segmentation
    if not shapes or (isinstance(shapes, CocoRle) and not shapes.counts):
        return None
    fault = f"Annotation {annotation.id} of {path} has a segmentation that does not fit the image."
    if isinstance(shapes, CocoRle):
        counts = shapes.counts
        lengths = decode_counts(counts) if isinstance(counts, str) else np.array(counts, np.int64)
        if shapes.size != size or sum(lengths.tolist()) != size[0] * size[1] or lengths.min() < 0:
            raise UserError(fault)
        return coco_mask.frPyObjects({"counts": lengths, "size": size}, *size)
    # Some tools write a single polygon without the list around it.
    outlines: list[list] = [shape for shape in shapes if isinstance(shape, list)] or [shapes]
    if len(outlines) > 2 and all(len(outline) == 2 for outline in outlines):
        raise UserError(f"{fault} Write a polygon as [x1, y1, x2, y2, ...], not as pairs.")
    polygons = [np.array(outline, float) for outline in outlines if len(outline) >= 6]
    if any(len(points) % 2 or not (abs(points) <= 4 * max(size)).all() for points in polygons):
        raise UserError(fault)
    return coco_mask.merge(coco_mask.frPyObjects(polygons, *size)) if polygons else None
