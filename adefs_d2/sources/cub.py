"""CUB-200-2011, with attributes for each class or for each image."""

from pathlib import Path

import numpy as np

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import read_text
from adefs_d2.sources.base import SourceOptions, register_source
from adefs_d2.sources.records import ClassInfo, Split
from adefs_d2.sources.whole_images import WholeImageSource

SPLIT_BY_INDEX: tuple[Split, ...] = ("base", "novel_val", "base", "novel_test")


@register_source
class Cub(WholeImageSource):
    """CUB-200-2011: each image is one bird."""

    dataset = "cub"

    def __init__(self, root: Path, given: Path, options: SourceOptions) -> None:
        super().__init__(root, given, options)
        # The archive unpacks this file beside the folder; its README puts it inside.
        places = [root / "attributes", root, root.parent]
        files = [place / "attributes.txt" for place in places]
        self.attribute_names = list(_by_id(next(filter(Path.exists, files), files[0])).values())
        names, paths = _by_id(root / "classes.txt"), _by_id(root / "images.txt")
        labels = _by_id(root / "image_class_labels.txt")
        boxes_file = root / "bounding_boxes.txt"
        boxes = _by_id(boxes_file) if options.box_crop or boxes_file.exists() else None
        try:
            if labels.keys() != paths.keys() or not names.keys() >= set(map(int, labels.values())):
                raise ValueError("images.txt, classes.txt and image_class_labels.txt disagree")
            by_class = None if options.image_attributes else self._class_attributes()
            by_image = self._image_attributes(max(paths)) if options.image_attributes else None
            self.classes = [
                ClassInfo(number, name, attributes=by_class[number - 1] if by_class else None)
                for number, name in names.items()
            ]
            self.list_images(
                (options.images or root / "images").resolve(),
                list(paths.values()),
                [int(labels[number]) for number in paths],
                [list(map(float, boxes[number].split())) if boxes else None for number in paths],
                [by_image[number - 1] if by_image else None for number in paths],
            )
        except (KeyError, IndexError, ValueError) as error:
            raise UserError(
                f"The text files in {root} are cut short or damaged ({error!r}). Unpack them again."
            ) from error

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return (path / "image_class_labels.txt").is_file()

    def published_split(self) -> dict[int, Split]:
        return {item.id: SPLIT_BY_INDEX[(item.id - 1) % 4] for item in self.classes}

    def _class_attributes(self) -> list[list[float]]:
        text = read_text(self.root / "attributes" / "class_attribute_labels_continuous.txt")
        percentages = np.loadtxt(text.splitlines(), ndmin=2)
        if not ((percentages >= 0) & (percentages <= 100)).all():
            raise ValueError("class_attribute_labels_continuous.txt has other than percentages")
        return (percentages.reshape(len(percentages), len(self.attribute_names)) / 100).tolist()

    def _image_attributes(self, image_count: int) -> list[list[float]]:
        text = read_text(self.root / "attributes" / "image_attribute_labels.txt")
        # Some rows have a sixth field, so only the first three are read.
        image, attribute, present = np.loadtxt(text.splitlines(), int, usecols=(0, 1, 2)).T
        table = np.full((image_count, len(self.attribute_names)), np.nan)
        table[image - 1, attribute - 1] = present
        if np.isnan(table).any():
            raise ValueError("image_attribute_labels.txt lacks rows")
        return table.tolist()


def _by_id(path: Path) -> dict[int, str]:
    rows = {}
    for line_number, line in enumerate(read_text(path).splitlines(), start=1):
        if fields := line.split(maxsplit=1):
            if len(fields) < 2 or not fields[0].isdecimal() or int(fields[0]) in rows:
                raise UserError(f"{path}, line {line_number}: expected a new id and its value.")
            rows[int(fields[0])] = fields[1].strip()
    return rows
