"""A recogniser as graphs in the cache, which predict without the slow import of torch.

`compiling` traces them from the model, so they hold none of its logic a second time.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np
from PIL import Image

from adefs_d2.common.errors import UserError
from adefs_d2.common.parallel import map_ahead
from adefs_d2.common.runtime import (
    Graph,
    cache_key,
    chosen_runtime,
    fastest_precision,
    read_entry,
    usable_threads,
)
from adefs_d2.common.windows import LARGE_PIXELS, decoding_scale_for, patch_under
from adefs_d2.recogniser.predictions import Prediction, check_options
from adefs_d2.sources import LabelledImage, Photos
from adefs_d2.sources.photos import DAMAGED

if TYPE_CHECKING:
    from adefs_d2.recogniser.predictor import Predictor

SMALL_GRAPHS = ("framing", "cropping", "heads")  # always in fp32, since they compute with places
PHOTOS_FOR_STREAMS = 4  # for each core, from which a photo on each beats one photo on all


class Manifest(msgspec.Struct):
    """What the cache holds of a recogniser beside its `SMALL_GRAPHS`."""

    labels: list[str]
    trunk: str  # the key of its graph, which recognisers share
    window_side: int
    reduced_decoding: bool


def key_of(checksum: str, part: str = "manifest") -> str:
    """For the recogniser file that has this checksum."""
    return cache_key("recogniser", checksum, part)


@dataclass
class CompiledRecogniser:
    """Stands in for the recogniser that `load_whole` gives, which it leaves only huge photos to."""

    manifest: Manifest
    framing: Graph
    cropping: Graph
    heads: Graph
    trunk: Graph
    streams: int
    load_whole: Callable[[], "Predictor"]

    @classmethod
    def load(cls, checksum: str, photos: int, load_whole: Callable[[], "Predictor"]) -> Self | None:
        """For about so many photos. None unless all of it is in the cache."""
        if chosen_runtime() == "torch" or (content := read_entry(key_of(checksum))) is None:
            return None
        try:
            manifest = msgspec.json.decode(content, type=Manifest)
        except msgspec.DecodeError:
            return None
        threads = usable_threads()
        streams = threads if photos >= PHOTOS_FOR_STREAMS * threads else 1
        graphs: list[Any] = [
            Graph.load(key_of(checksum, name), "f32", streams, streams) for name in SMALL_GRAPHS
        ]
        graphs.append(Graph.load(manifest.trunk, fastest_precision(), threads, streams))
        if not all(graphs):
            return None
        framing, cropping, heads, trunk = graphs
        return cls(manifest, framing, cropping, heads, trunk, streams, cache(load_whole))

    @property
    def labels(self) -> list[str]:
        return self.manifest.labels

    def predict_images(
        self, images: Iterable[LabelledImage], photos: Photos, top_k: int, unknown_below: float
    ) -> Iterator[tuple[LabelledImage, Any, list[Prediction]]]:
        """As `Predictor.predict_images`, without the model's output."""
        check_options(top_k, unknown_below)
        for is_huge, run in groupby(images, lambda item: item.height * item.width > LARGE_PIXELS):
            if is_huge:
                yield from self.load_whole().predict_images(run, photos, top_k, unknown_below)
                continue
            with ThreadPoolExecutor(self.streams + 1) as pool:  # one more decodes meanwhile
                for image, rows in map_ahead(pool, self._classify, run, 2 * self.streams):
                    if isinstance(rows, UserError):
                        photos.left_out.add(DAMAGED, str(rows))
                        continue
                    own = [
                        Prediction.of(image, segment, self.labels, *row, top_k, unknown_below)
                        for segment, row in zip(image.segments, rows, strict=True)
                    ]
                    yield image, None, own

    def _classify(self, image: LabelledImage) -> list[tuple[np.ndarray, float]] | UserError:
        """Each segment's probabilities and familiarity."""
        read, sides, rows = cache(image.read), _floats([image.width, image.height]), []
        for segment in image.segments:
            window, crop_box = self.framing(_floats([segment.box]), sides)
            try:
                pixels = self._window_pixels(read, window[0], (image.height, image.width))
            except UserError as fault:
                return fault
            probabilities, familiarity = self.heads(*self.trunk(pixels), crop_box)
            rows.append((probabilities[0], float(familiarity[0])))
        return rows

    def _window_pixels(
        self, read: Callable[[float], Image.Image], window: np.ndarray, size: tuple[int, int]
    ) -> np.ndarray:
        x0, y0, x1, y1 = corners = window.tolist()
        scale = self.manifest.window_side / min(x1 - x0, y1 - y0)
        picture = read(decoding_scale_for(scale) if self.manifest.reduced_decoding else 1.0)
        bounds, inside = patch_under(corners, size, picture.size)
        return self.cropping(np.array(picture.crop(bounds)), _floats([inside]))[0]


def _floats(values: list) -> np.ndarray:
    return np.array(values, np.float32)
