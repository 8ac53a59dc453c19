import numpy as np
import pytest
from PIL import Image

from adefs_d2.common.images import read_image
from adefs_d2.data.views import resize
from adefs_d2.modeling.finding import photo as module
from adefs_d2.modeling.finding.photo import Photo


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_a_huge_photo_is_held_only_as_finely_as_a_tile_needs(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "LARGE_PIXELS", 10_000)
    coarse = np.random.default_rng(0).integers(0, 255, (12, 16, 3), dtype=np.uint8)
    image = Image.fromarray(coarse).resize((1601, 1203), Image.Resampling.BICUBIC)
    image.save(path := tmp_path / f"photo.{suffix}", quality=98)
    photo = Photo((1203, 1601), lambda scale: read_image(path, scale)[0])
    for window in photo.whole, (800, 400, 1600, 1000), (130, 70, 250, 160):
        part = photo.part(window, 100)
        assert 0.95 * 100**2 <= part[0].numel() <= 400**2
        expected = np.array(image.resize((40, 30), Image.Resampling.BILINEAR, window), float)
        assert np.abs(resize(part, 30, 40).permute(1, 2, 0).numpy() - expected).mean() < 5
