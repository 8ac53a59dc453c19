"""What the formats with one label file for each image share."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from adefs_d2.common.errors import UserError
from adefs_d2.common.files import is_clutter, read_text
from adefs_d2.common.images import is_image_name
from adefs_d2.sources.base import SourceOptions
from adefs_d2.sources.box_forms import check_box_form
from adefs_d2.sources.image_finder import Found, export_top, find_beside
from adefs_d2.sources.label_files import LabelFiles
from adefs_d2.sources.shapes import Sheet
from adefs_d2.sources.subsets import is_split_list, split_of


class SidecarFiles(LabelFiles):
    """An export with one label file for each image. Any of those files stands for its folder."""

    unlabelled_is_empty: ClassVar[bool] = False  # whether no label file means no objects

    def __init__(
        self, root: Path, given: Path, options: SourceOptions, files: Sequence[Path] = ()
    ) -> None:
        super().__init__(root if files else root.parent, given, options, files or [root])

    def label_files_in(self, folder: Path) -> list[Path]:
        """Also those that do not look right, which may be damaged."""
        files = (path for path in folder.iterdir() if not is_clutter(path.name))
        return sorted(path for path in files if path.suffix.lower() == self.suffixes[0])

    def read_sheets(self, files: Sequence[Path]) -> list[Sheet]:
        sheets = []
        for folder in dict.fromkeys(file.parent for file in files):
            listed = self._split_lists(export_top(folder))
            split = split_of(*folder.relative_to(self.top).parts)
            for file in self.label_files_in(folder):
                try:
                    [sheet] = self.parse(file)
                except UserError as error:
                    sheet = Sheet(file, "", fault=str(error))
                sheet.split = split or listed.get(file.stem, "")
                sheets.append(sheet)
        return sheets

    def find_images(self, sheets: list[Sheet]) -> list[Found | None]:
        found = find_beside(sheets, self.top, self.options)
        if not any(sheet.has_pixels for sheet in sheets):
            self._check_some_found(found, [sheet.label_file.stem for sheet in sheets], self.top)
        return found

    def check_forms(self) -> None:
        check_box_form(self.sheets, self.top, self.box_form, self.in_fractions)

    def _in_wanted_splits(self, sheets: list[Sheet]) -> list[Sheet]:
        self._label_stems = {sheet.label_file.stem.casefold() for sheet in sheets}
        return super()._in_wanted_splits(sheets)

    def _with_images(self, sheets: list[Sheet]) -> list[Sheet]:
        sheets = super()._with_images(sheets)
        taken, neighbours = {sheet.image for sheet in sheets}, defaultdict(list)
        for sheet in sheets:
            if sheet.image:
                neighbours[sheet.image.parent].append(sheet)
        for folder, (neighbour, *_) in neighbours.items():
            for path in sorted(folder.iterdir()):
                is_labelled = path in taken or path.stem.casefold() in self._label_stems
                if is_labelled or is_clutter(path.name) or not is_image_name(path):
                    continue
                if self.unlabelled_is_empty:
                    sheets.append(Sheet(path, path.name, split=neighbour.split, image=path))
                else:
                    self.left_out.add("images without a label file")
        return sheets

    def _split_lists(self, top: Path) -> dict[str, str]:
        """Each image's split by its stem, from lists such as `ImageSets/Main/val.txt`."""
        lists = [
            path
            for pattern in ("*.txt", "ImageSets/Main/*.txt")
            for path in sorted({*top.glob(pattern), *self.top.glob(pattern)})
            if is_split_list(path)
        ]
        # Later lists win: `val` over `trainval`, and the user's own choice over all.
        lists.sort(key=lambda path: (path == self.given, path.stem.lower() != "trainval"))
        splits = {}
        for path in lists:
            for line in read_text(path).splitlines():
                name = Path(line.strip().replace("\\", "/"))
                splits[name.stem if is_image_name(name) else name.name] = split_of(path.stem)
        return splits
