import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from adefs_d2.common.errors import UserError
from adefs_d2.common.images import read_image, verified_size

# The stored pixels, made from the upright ones, for each EXIF orientation.
STORED = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.T,
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).T,
    8: lambda pixels: np.rot90(pixels, -1),
}


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_reader_sees_the_upright_image(tmp_path, suffix, orientation):
    upright = np.zeros((32, 64), np.uint8)
    upright[:16, :16] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"a{suffix}"
    Image.fromarray(STORED[orientation](upright)).convert("RGB").save(path, exif=exif)
    image, size = read_image(path)
    assert size == verified_size(path) == (32, 64)
    assert np.array_equal(np.asarray(image)[..., 0] > 128, upright > 128)


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("grey.jpg", Image.new("L", (8, 8), 90), (90, 90, 90)),
        ("cmyk.jpg", Image.new("CMYK", (8, 8), (0, 255, 255, 0)), (255, 0, 0)),
        ("deep.png", Image.new("I;16", (8, 8), 0x4000), (64, 64, 64)),
        ("deep.tif", Image.new("I;16", (8, 8), 0x4000), (64, 64, 64)),
        ("palette.png", Image.new("RGB", (8, 8), "blue").convert("P"), (0, 0, 255)),
        ("clear.png", Image.new("RGBA", (8, 8), (9, 9, 9, 0)), (255, 255, 255)),
        ("half.png", Image.new("LA", (8, 8), (0, 128)), (127, 127, 127)),
        ("bits.png", Image.new("1", (8, 8), 1), (255, 255, 255)),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    assert verified_size(tmp_path / name) == (8, 8)
    assert read_image(tmp_path / name)[0].getpixel((4, 4)) == pytest.approx(expected, abs=1)


def test_a_reduced_jpeg_has_enough_pixels_and_reports_its_full_size(tmp_path):
    Image.new("L", (6144, 400)).save(tmp_path / "a.jpg")
    image, size = read_image(tmp_path / "a.jpg", scale=0.2)
    assert (image.size, size) == ((1536, 100), (400, 6144))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.bmp"])
@pytest.mark.parametrize("read", [read_image, verified_size])
def test_truncation_is_found(tmp_path, name, read):
    Image.effect_noise((64, 64), 60).save(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(UserError, match=name):
        read(path)


@pytest.mark.parametrize("side", [11_000, 100_000])
def test_a_vast_image_is_refused_from_its_header(tmp_path, side):
    Image.new("L", (1, 1)).save(path := tmp_path / "a.png")
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(UserError, match="limit of 120,000,000 pixels"):
        verified_size(bytes(content), "a.png")


def test_postscript_is_never_opened(tmp_path):
    Image.new("L", (8, 8)).save(tmp_path / "a.jpg", "EPS")
    with pytest.raises(UserError, match="not a readable"):
        read_image(tmp_path / "a.jpg")
