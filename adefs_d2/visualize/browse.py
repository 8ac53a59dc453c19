"""Pictures of a benchmark's regions, crop boxes and label maps, and a page of them. No torch."""

import difflib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage
from tqdm import tqdm

from adefs_d2.benchmark import schema
from adefs_d2.benchmark.folder import SUBSETS, Benchmark
from adefs_d2.common.errors import UserError, some_of
from adefs_d2.common.images import read_benchmark_image
from adefs_d2.common.masks import paint_masks
from adefs_d2.sources.records import Box
from adefs_d2.visualize.drawing import (
    CROWDED,
    WHITE,
    Corners,
    Panel,
    borders,
    class_colour,
    coloured,
    save_picture,
    side_by_side,
)
from adefs_d2.visualize.pages import write_page

SUBSET_COLOURS = dict(
    zip(SUBSETS, [(20, 110, 235), (0, 160, 130), (255, 170, 0), (230, 30, 120)], strict=True)
)
UNLABELLED, IGNORED = (245, 245, 245), (60, 60, 60)
SIGNATURE = '<meta name="generator" content="adefs browse">'


class Region(NamedTuple):
    """An annotation with the names of its class and subset."""

    annotation: schema.Annotation
    name: str
    subset: str


def browse(
    benchmark: Benchmark,
    output: Path,
    *,
    splits: Sequence[str] = (),
    classes: Sequence[str] = (),
    limit: int = 60,
    size: int = 480,
) -> tuple[int, int]:
    """Writes `index.html` and `pictures/`. Returns how many images were drawn, of how many."""
    index = output / "index.html"
    if index.exists() and SIGNATURE.encode() not in index.read_bytes():
        raise UserError(f"{index} was not made by `adefs browse`. Choose another --output.")
    chosen = choose_regions(benchmark, splits, classes)
    matching = images = np.unique(benchmark.regions["image"][chosen])
    if 0 < limit < len(matching):  # spread out, as datasets list their images scene by scene
        images = matching[np.arange(limit) * len(matching) // limit]
    cards = []
    for position in tqdm(images.tolist(), desc="Drawing", leave=False, disable=None):
        image, rows = benchmark.images[position], benchmark.regions_of_image(position)
        shown = regions_at(benchmark, rows[chosen[rows]])
        picture = side_by_side(draw_panels(benchmark, position, shown, size))
        file = f"pictures/image_{position:06}.jpg"
        save_picture(output / file, picture)
        counts = Counter((region.subset, region.name) for region in shown)
        cards.append({"image": image, "file": file, "size": picture.size, "counts": counts})
    content = {
        "signature": SIGNATURE,
        "name": benchmark.folder.resolve().name,
        "info": benchmark.info,
        "filters": [*splits, *classes],
        "matching": len(matching),
        "subsets": _subset_sizes(benchmark),
        "colours": SUBSET_COLOURS,
        "cards": cards,
    }
    write_page(index, "browse.html.j2", content)
    return len(images), len(matching)


def choose_regions(
    benchmark: Benchmark, splits: Sequence[str], classes: Sequence[str]
) -> np.ndarray:
    """A mask of the benchmark's regions. The split "base" is both of its subsets."""
    codes = [code for code, name in enumerate(SUBSETS) if name.startswith(tuple(splits) or "")]
    chosen = np.isin(benchmark.regions["subset"], codes)
    if classes:
        wanted = [position for text in classes for position in _find_class(benchmark, text)]
        chosen &= np.isin(benchmark.regions["category"], wanted)
    if not chosen.any():
        raise UserError(
            f"{benchmark.folder} has no regions of {some_of(classes) or 'any class'} in "
            f"{' or '.join(splits) or 'any split'}. Change --split or --class."
        )
    return chosen


def _find_class(benchmark: Benchmark, text: str) -> list[int]:
    """By its id, its whole name or one of its synonyms."""
    known: dict[str, list[int]] = {}
    for position, item in enumerate(benchmark.categories):
        for name in (str(item.id), item.name, *item.name.split(",")):
            known.setdefault(name.strip().casefold(), []).append(position)
    key = text.strip().casefold()
    if key not in known:
        close = [name for name in known if key in name] or difflib.get_close_matches(key, known)
        names = close or [item.name for item in benchmark.categories]
        raise UserError(
            f"--class: {benchmark.folder} has no class {text!r}. It has: {some_of(names, 8, '; ')}."
        )
    return known[key]


def regions_at(benchmark: Benchmark, rows: np.ndarray) -> list[Region]:
    """The largest first, so that small ones are drawn over them."""
    regions = [
        Region(benchmark.annotations[row], benchmark.categories[category].name, SUBSETS[subset])
        for row, (category, subset) in zip(
            rows, benchmark.regions[["category", "subset"]][rows].tolist(), strict=True
        )
    ]
    return sorted(regions, key=lambda region: -region.annotation.area)


def _subset_sizes(benchmark: Benchmark) -> dict[str, tuple[int, int]]:
    """(classes, regions) of each subset that has any."""
    labels = {name: benchmark.regions["category"][benchmark.regions_in(name)] for name in SUBSETS}
    return {name: (len(np.unique(rows)), len(rows)) for name, rows in labels.items() if len(rows)}


def draw_panels(
    benchmark: Benchmark, position: int, shown: Sequence[Region], size: int
) -> list[Image.Image]:
    """The `shown` regions, their crop boxes and, if the image has masks, its whole label map."""
    image = benchmark.images[position]
    canvas = _Canvas(benchmark.image_path(image), image, size)
    panels = [canvas.regions(shown), canvas.crop_boxes(shown)]
    everything = regions_at(benchmark, benchmark.regions_of_image(position))
    masked = [region for region in everything if region.annotation.segmentation]
    if masked or image.stuff:
        stuff_names = {item.id: item.name for item in benchmark.stuff_categories}
        panels.append(canvas.label_map(masked, stuff_names))
    return panels


class _Canvas:
    """One image, scaled so that its longer side has `size` pixels."""

    def __init__(self, path: Path, image: schema.Image, size: int) -> None:
        self.image, self.scale = image, size / max(image.height, image.width)
        full_size = image.height, image.width
        photo = read_benchmark_image(path, full_size, self.scale)
        height, width = (max(1, round(side * self.scale)) for side in full_size)
        self.photo = photo.resize((width, height), Image.Resampling.BILINEAR)
        self.rows, self.columns = (
            ((np.arange(cells) + 0.5) * side / cells).astype(np.int64)
            for cells, side in zip((height, width), full_size, strict=True)
        )

    def _corners(self, box: Box) -> Corners:
        x, y, width, height = (value * self.scale for value in box)
        return x, y, x + width, y + height

    def _paint(self, masks: Sequence[schema.Mask | tuple[()] | None]) -> np.ndarray:
        """At each pixel, the number from 1 of the last mask that covers it."""
        layers = [(mask.counts, number) for number, mask in enumerate(masks, start=1) if mask]
        return paint_masks(layers, self.image.height, self.rows, self.columns).pixels()

    def regions(self, shown: Sequence[Region]) -> Image.Image:
        labels = self._paint([region.annotation.segmentation for region in shown])
        colours = [SUBSET_COLOURS[region.subset] for region in shown]
        panel = Panel(self.photo.copy())
        panel.masks(labels, colours)
        for region, colour in zip(shown, colours, strict=True):
            if not region.annotation.segmentation:
                panel.box(self._corners(region.annotation.bbox), colour)
        largest = {region.annotation.category_id: region for region in reversed(shown)}
        tagged = largest.values() if len(shown) > CROWDED else shown
        # Where tags compete for room, the rare classes get it.
        for region in sorted(tagged, key=lambda region: region.subset.startswith("base")):
            x0, y0, x1, y1 = self._corners(region.annotation.bbox)
            places = [((x0 + x1) / 2, y) for y in (y0 - 8, y1 + 8)]
            panel.tag(_first_name(region.name), SUBSET_COLOURS[region.subset], places)
        return panel.image

    def crop_boxes(self, shown: Sequence[Region]) -> Image.Image:
        panel = Panel(self.photo.point(lambda value: value * 0.75))
        for region in shown:
            panel.box(self._corners(region.annotation.bbox), WHITE, 1)
        for region in shown:
            corners = self._corners(region.annotation.crop_box)
            panel.box(corners, SUBSET_COLOURS[region.subset], 1 if len(shown) > CROWDED else 2)
        return panel.image

    def label_map(self, objects: Sequence[Region], stuff_names: dict[int, str]) -> Image.Image:
        stuff = self.image.stuff
        stuff_colours = [class_colour(item.category_id, pale=True) for item in stuff]
        colours = [class_colour(item.annotation.category_id) for item in objects]
        masks = [item.annotation.segmentation for item in objects]
        labels = self._paint([*(item.segmentation for item in stuff), self.image.ignore, *masks])
        outlined = labels * ~borders(labels)
        panel = Panel(coloured(outlined, [UNLABELLED, *stuff_colours, IGNORED, *colours]))
        step = 6
        for number, (item, colour) in enumerate(zip(stuff, stuff_colours, strict=True), start=1):
            inside = np.pad(labels[::step, ::step] == number, 1)
            depth = ndimage.distance_transform_edt(inside, sampling=(2, 1))  # tags are wide
            if depth.max() > 2:
                y, x = (step * (cell - 1) for cell in divmod(int(depth.argmax()), depth.shape[1]))
                panel.tag(_first_name(stuff_names[item.category_id]), colour, [(x, y)])
        return panel.image


def _first_name(name: str) -> str:
    return name.split(",")[0] or name
