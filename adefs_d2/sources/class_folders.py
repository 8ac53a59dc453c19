"""A folder with a subfolder of images for each class, perhaps inside train and test folders."""

from pathlib import Path

from adefs_d2.common.errors import UserError, some_of
from adefs_d2.common.files import is_clutter, printable, walk_files
from adefs_d2.common.images import is_image_name, verified_size
from adefs_d2.sources.base import Source, SourceOptions, Task
from adefs_d2.sources.class_names import ClassNames
from adefs_d2.sources.image_finder import is_role_folder
from adefs_d2.sources.records import LabelledImage, Segment
from adefs_d2.sources.subsets import choose_splits, is_split_name, split_of

LAYOUT = (
    "Give a folder with one subfolder of images for each class, or labels as COCO, Pascal VOC, "
    "YOLO, LabelMe, CVAT XML or CSV. To learn why a label file was not recognised, name it."
)


class ClassFolders(Source):
    """Not registered: any folder of folders would pass, so it is tried after every other reader."""

    dataset = "folders"
    whole_images = True

    def __init__(self, root: Path, given: Path, options: SourceOptions) -> None:
        super().__init__(root, given, options)
        paths = []
        for path in walk_files(root):
            if not is_image_name(path):
                self.left_out.add("files that are not images", printable(path))
            elif not options.excludes(path):
                paths.append(path.relative_to(root).parts)
        if not paths:
            raise UserError(f"{root} has no images. {LAYOUT}")
        if loose := [parts[0] for parts in paths if len(parts) == 1]:
            raise UserError(f"{root} has images outside any class: {some_of(loose, 3)}. {LAYOUT}")
        placed = self._place(paths)
        splits, self.notes = choose_splits((split for split, _ in placed.values()), options.purpose)
        names = ClassNames()
        self._tasks = [
            Task("/".join(parts), (root.joinpath(*parts),), names.add(name).id)
            for parts, (split, name) in placed.items()
            if split in splits
        ]
        self.classes = names.classes
        self.notes += names.notes()
        used = {parts[0] for parts in paths}
        for path in sorted(root.iterdir()):
            if path.is_dir() and not is_clutter(path.name) and path.name not in used:
                self.notes.append(f"{path} has no images, so it does not become a class.")

    def _place(self, paths: list[tuple[str, ...]]) -> dict[tuple[str, ...], tuple[str, str]]:
        """Each image's split and class. A class may itself be called "train"."""
        tops = {parts[0] for parts in paths}
        splits = {top for top in tops if split_of(top)}
        has_classes = any(parts[0] in splits and len(parts) > 2 for parts in paths)
        is_wrapper = len(tops) == 1 and not splits and min(map(len, paths)) > 2
        if is_wrapper and len({parts[:-1] for parts in paths}) > 1:
            inner = self.root / paths[0][0]
            raise UserError(
                f"{self.root} holds only {inner.name}, which holds only folders. If the classes "
                f"are in it, name {inner}. If it is one class, put an image directly in it."
            )
        if has_classes and (len(splits) > 1 or len(tops) == 1):
            placed = {}
            for parts in paths:
                if parts[0] in splits and len(parts) > 2:
                    placed[parts] = (split_of(parts[0]), parts[1])
                else:
                    self.left_out.add("images outside any class", printable("/".join(parts)))
            names = {name for _, name in placed.values()}
            if not all(map(is_role_folder, names)):
                return placed
        elif sum(map(is_split_name, tops)) < 2:
            if all(len(parts) > 2 and is_split_name(parts[1]) for parts in paths):
                return {parts: (split_of(parts[1]), parts[0]) for parts in paths}
            return {parts: ("", parts[0]) for parts in paths}
        raise UserError(
            f"{self.root} has the splits {some_of(sorted(splits))}, but neither labels nor class "
            f"folders in them. {LAYOUT}"
        )

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return path.is_dir()

    def tasks(self) -> tuple[list[Task], int]:
        return self._tasks, len(self._tasks)

    def read(self, task: Task) -> LabelledImage:
        height, width = verified_size(task.files[0])
        whole = (0, 0, width, height)
        segment = Segment(task.payload, whole, width * height, crop_box=whole)
        return LabelledImage(task.name, height, width, segments=[segment], is_whole=True)
