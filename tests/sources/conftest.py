import io
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from adefs_d2.benchmark import hierarchy
from adefs_d2.common.seeds import generator


@pytest.fixture(autouse=True)
def no_wordnet(monkeypatch):
    """It takes seconds to load, and the readers do not use it."""
    monkeypatch.setattr(hierarchy, "_open_wordnet", lambda: None)


@dataclass
class Builder:
    adefs: object
    output: Path

    def run(self, source, *flags):
        return self.adefs("build", source, "--output", self.output, "--workers", 1, *flags)

    def __call__(self, source, *flags):
        """The annotations, with what was printed in `self.printed`."""
        status, self.printed, errors = self.run(source, "--overwrite", *flags)
        assert status == 0, errors
        return json.loads((self.output / "annotations.json").read_bytes())

    def every_class(self, source, *flags):
        return self(source, "--base-min", 1, "--novel-min", 1, *flags)

    def refusal(self, source, *flags):
        status, _, errors = self.run(source, *flags)
        assert status == 2
        assert not self.output.exists()
        return errors


@pytest.fixture
def build(adefs, tmp_path_factory):
    return Builder(adefs, tmp_path_factory.mktemp("built") / "benchmark")


@pytest.fixture
def save_image():
    def save(path, size=(80, 60), mode="RGB", orientation=1):
        path.parent.mkdir(parents=True, exist_ok=True)
        # Each name has its own pixels, because identical files are one image.
        noise = generator(path.stem, path.parent.name).integers(
            0, 256, (size[1], size[0], 3), np.uint8
        )
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.fromarray(noise).convert(mode).save(path, exif=exif)
        return path

    return save


@pytest.fixture
def label_png():
    """An 80x60 ADE label map of (class id, blue, box) rectangles, each over the earlier ones."""

    def draw(*rectangles):
        pixels = np.zeros((60, 80, 3), np.uint8)
        for class_id, blue, (x, y, width, height) in rectangles:
            pixels[y : y + height, x : x + width] = class_id // 256 * 10, class_id % 256, blue
        Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG")
        return stream.getvalue()

    return draw
