"""ADE20K's label PNGs as vertical runs of equal pixels."""

from pathlib import Path

import numpy as np
from msgspec import Struct

from adefs_d2.common.errors import UserError
from adefs_d2.common.images import open_image

MAX_RUNS = 5_000_000  # real label maps have tens of thousands; more is a photograph or noise


class LabelRuns(Struct):
    """Runs that tile the image in column order. None crosses from one column to the next."""

    height: int
    width: int
    starts: np.ndarray
    class_ids: np.ndarray
    instances: np.ndarray

    @property
    def ends(self) -> np.ndarray:
        return np.append(self.starts[1:], self.height * self.width)

    def run_at(self, positions: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, positions, side="right") - 1

    def components(self) -> np.ndarray:
        """For each run, the number of its 4-connected component of the class map."""
        runs = np.arange(len(self.starts))
        # Of two runs that touch side by side, one starts beside the other.
        above = np.where(self.starts % self.height > 0, self.starts - 1, -1)
        beside = np.concatenate([self.starts - self.height, self.starts + self.height, above])
        inside = (beside >= 0) & (beside < self.height * self.width)
        run, neighbour = np.tile(runs, 3)[inside], self.run_at(beside[inside])
        same = self.class_ids[run] == self.class_ids[neighbour]
        links = (np.ones(same.sum(), bool), (run[same], neighbour[same]))
        from scipy.sparse import coo_array  # slow to import, and only label maps need it
        from scipy.sparse.csgraph import connected_components

        return connected_components(coo_array(links, shape=(len(runs),) * 2), directed=False)[1]

    def annotated_instances(self) -> np.ndarray:
        """For each run, the number of the object that ADE's annotator drew."""
        return np.unique(self.class_ids * 256 + self.instances, return_inverse=True)[1]

    def group(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The runs sorted by group, where each group begins in that order, and the tight boxes."""
        order = np.argsort(numbers, kind="stable")
        first = np.flatnonzero(np.diff(numbers[order], prepend=-1))
        column, top = np.divmod(self.starts[order], self.height)
        bottom = top + (self.ends - self.starts)[order]
        left, right = column[first], np.maximum.reduceat(column, first) + 1
        top, bottom = np.minimum.reduceat(top, first), np.maximum.reduceat(bottom, first)
        return order, first, np.stack([left, top, right - left, bottom - top], axis=1)


def read_label_runs(source: Path | bytes, name: object, size: tuple[int, int]) -> LabelRuns:
    """Decode a `_seg.png` or `_parts_N.png` for an image of (height, width) `size`."""
    with open_image(source, name) as image:
        width, height = image.size
        if (height, width) != size:
            raise UserError(
                f"{name} is {width}x{height}, but its image, turned upright by any EXIF tag, "
                f"is {size[1]}x{size[0]}."
            )
        if image.mode not in ("RGB", "RGBA", "P"):
            raise UserError(f"{name} has mode {image.mode}; ADE20K's label maps are in colour.")
        colour = image if image.mode == "RGB" else image.convert("RGB")
        pixels = np.frombuffer(colour.tobytes("raw", "RGBX"), "<u4").reshape(height, width)
    changes = np.ones((height, width), bool)
    np.not_equal(pixels[1:], pixels[:-1], out=changes[1:])
    if np.count_nonzero(changes) > MAX_RUNS:
        raise UserError(f"{name} has more than {MAX_RUNS:,} runs of colour: it is no label map.")
    row, column = np.divmod(np.flatnonzero(changes), width)
    starts = np.sort(column * height + row)
    colours = pixels[starts % height, starts // height].astype(np.int64)
    red, green, blue = colours & 255, colours >> 8 & 255, colours >> 16 & 255
    return LabelRuns(height, width, starts, red // 10 * 256 + green, blue)
