"""The SUN Attribute database, with AGAM's class split."""

from pathlib import Path, PurePosixPath

import numpy as np

from adefs_d2.common.errors import UserError
from adefs_d2.sources.base import SourceOptions, register_source
from adefs_d2.sources.matlab import read_variable
from adefs_d2.sources.published import PublishedFile
from adefs_d2.sources.records import ClassInfo, Split
from adefs_d2.sources.whole_images import WholeImageSource

_URL = (
    "https://raw.githubusercontent.com/bighuang624/AGAM/"
    "3a4321603561487cce709850353e2872b268dd24/datasets/assets/sun"
)
SPLIT_FILES: dict[Split, PublishedFile] = {
    "base": PublishedFile(
        _URL, "trainclasses.txt", "b8582aac72c787ac65243a187651d682a41c0f53c73707af4844e2ada9a015a3"
    ),
    "novel_val": PublishedFile(
        _URL, "valclasses.txt", "ede1b7a7460e666d13d0449ce5b8a41e56805d99c7bd10a0372a979fa1639e76"
    ),
    "novel_test": PublishedFile(
        _URL, "testclasses.txt", "a55eddcafae80ab8b1e0a5a03d10dd4297fdfb73ea0e848743f60a06782bda35"
    ),
}


@register_source
class Sun(WholeImageSource):
    """SUN Attributes: each image is one scene."""

    dataset = "sun"

    def __init__(self, root: Path, given: Path, options: SourceOptions) -> None:
        super().__init__(root, given, options)
        if options.box_crop:
            raise UserError("--box-crop: SUN has no boxes.")
        tables = root / "SUNAttributeDB"
        paths = [str(path).strip() for path in read_variable(tables / "images.mat", "images")]
        names = read_variable(tables / "attributes.mat", "attributes")
        self.attribute_names = [str(name).strip() for name in names]
        labels = read_variable(tables / "attributeLabels_continuous.mat", "labels_cv")
        if np.shape(labels) != (len(paths), len(names)):
            raise UserError(f"The files in {tables} differ in their numbers of rows or attributes.")
        if not ((labels >= 0) & (labels <= 1)).all():
            raise UserError(f"The labels in {tables} must lie between 0 and 1.")
        # <letter>/<class>[/<subclass>]/sun_*.jpg
        class_names = ["_".join(PurePosixPath(path).parts[1:-1]) for path in paths]
        ids = {name: number for number, name in enumerate(sorted(set(class_names)), start=1)}
        self.classes = [ClassInfo(number, name) for name, number in ids.items()]
        self.list_images(
            (options.images or root / "images").resolve(),
            paths,
            [ids[name] for name in class_names],
            [None] * len(paths),
            labels.tolist(),
        )

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return (path / "SUNAttributeDB" / "images.mat").is_file()

    def published_split(self) -> dict[int, Split]:
        split_of = {
            name: split
            for split, published in SPLIT_FILES.items()
            for name in published.read(self.options.paper_files).split()
        }
        return {item.id: split_of[item.name] for item in self.classes if item.name in split_of}
