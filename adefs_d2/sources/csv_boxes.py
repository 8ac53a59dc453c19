"""A CSV file with a row for each box."""

import re
from collections.abc import Iterator
from pathlib import Path

from adefs_d2.common.errors import UserError
from adefs_d2.common.tables import read_table
from adefs_d2.sources.base import register_source
from adefs_d2.sources.label_files import LabelFiles, both_ends
from adefs_d2.sources.shapes import Shape, Sheet, box_of_corners, number, stated_size
from adefs_d2.sources.subsets import split_of

# Headings are compared without case, spaces and punctuation. Earlier ones are preferred.
FILE = ("file", "file name", "file path", "image", "image name", "image path", "path", "image id")
CLASS = ("label", "class", "classname", "labelname", "category", "name")
SPLIT = ("split", "subset", "set")
CORNERS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("x1", "y1", "x2", "y2"),
    ("x0", "y0", "x1", "y1"),
    ("left", "top", "right", "bottom"),
    ("xtl", "ytl", "xbr", "ybr"),
)
SIZED = (
    ("bboxx", "bboxy", "bboxwidth", "bboxheight"),
    *(
        (*corner, *sides)
        for corner in (("x", "y"), ("xmin", "ymin"), ("left", "top"))
        for sides in (("w", "h"), ("width", "height"))
    ),
)
CENTRED = tuple(
    (*centre, *sides)
    for centre in (("cx", "cy"), ("xcenter", "ycenter"), ("centerx", "centery"))
    for sides in (("w", "h"), ("width", "height"))
)
FORMS = (*CORNERS, *SIZED, *CENTRED)


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.lower())


@register_source
class CsvBoxes(LabelFiles):
    """Its headings name the image, the class, and the corners or the position and size."""

    title = "a CSV of boxes"
    suffixes = (".csv", ".tsv")
    box_form = "what their headings say, in pixels"

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return path.suffix.lower() in cls.suffixes and path.is_file()

    @classmethod
    def owns(cls, file: Path) -> bool:
        start = both_ends(file)[:2000].decode(errors="replace")
        cells = set(map(_plain, re.split(r"[,;\t|\r\n]", start)))
        is_result = "familiarity" in cells  # read only when it is named
        return any(cells.issuperset(form) for form in FORMS) and not is_result

    def parse(self, file: Path) -> Iterator[Sheet]:
        headings = [name.replace(" ", joint) for name in FILE for joint in ("_", "", " ", "-")]
        sheets: dict[str, Sheet] = {}
        for line, cells in read_table(file, *headings):
            row = {_plain(heading): cell for heading, cell in cells.items()}
            if not (form := next((form for form in FORMS if row.keys() >= set(form)), None)):
                raise UserError(
                    f"{file} needs the headings xmin,ymin,xmax,ymax or x,y,width,height."
                )
            if not (name := _cell(row, FILE)):
                self.left_out.add("boxes without an image", f"{file}, line {line}")
                continue
            if name not in sheets:
                size = stated_size(row.get("imageheight"), row.get("imagewidth"))
                if "width" not in form:
                    size = size or stated_size(row.get("height"), row.get("width"))
                sheets[name] = Sheet(file, name, size, split=split_of(_cell(row, SPLIT)))
            if any(row[heading] for heading in form):
                try:
                    shape = Shape(f"line {line}", _cell(row, CLASS), _box(row, form))
                    sheets[name].shapes.append(shape)
                except ValueError as error:
                    sheets[name].leave_out(f"line {line}", f"{error}.")
        yield from sheets.values()


def _cell(row: dict[str, str], headings: tuple[str, ...]) -> str:
    return next((row[key] for key in map(_plain, headings) if key in row), "")


def _box(row: dict[str, str], form: tuple[str, ...]) -> tuple[float, float, float, float]:
    x, y, third, fourth = (number(row[heading]) for heading in form)
    if form in CORNERS:
        return box_of_corners(x, y, third, fourth)
    if form in CENTRED:
        return x - third / 2, y - fourth / 2, third, fourth
    return x, y, third, fourth
