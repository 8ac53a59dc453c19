import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from adefs_d2.common.errors import UserError
from adefs_d2.common.images import read_image, read_window, verified_size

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


RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)


@pytest.mark.parametrize("suffix", [".tif", ".png"])
@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_every_depth_reads_as_at_8_bits(tmp_path, suffix, colour, bits):
    expected = np.dstack([RAMP, RAMP.T, RAMP[::-1]] if colour else [RAMP] * 3)
    deep = (expected * ((2**bits - 1) / 255)).round().astype(np.uint16)
    cv2.imwrite(path := tmp_path / f"a{suffix}", deep[..., ::-1] if colour else deep[..., 0])
    assert (np.asarray(read_image(path)[0]) == expected).all()
    assert (np.asarray(read_window(path, (0, 0, 4, 2))) == expected[:2, :4]).all()


@pytest.mark.parametrize("white", [1, 255, 4095])
def test_float_images(tmp_path, white):
    Image.fromarray(RAMP * np.float32(white / 255)).save(path := tmp_path / "a.tif")
    assert (np.asarray(read_image(path)[0])[..., 0] == RAMP).all()


def test_values_that_are_no_brightness_are_refused(tmp_path):
    Image.fromarray(RAMP - np.float32(200)).save(path := tmp_path / "a.tif")
    with pytest.raises(UserError, match="depth of 32 bits holds values from -200 to 55"):
        verified_size(path)


@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("step", [1, 4])
def test_a_window_is_that_part_of_the_upright_image(tmp_path, suffix, orientation, step):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.effect_noise((96, 64), 60).save(path := tmp_path / f"a{suffix}", exif=exif)
    whole, (height, _) = read_image(path, 1 / step)
    expected = whole.crop([side * whole.height // height for side in (8, 4, 40, 24)])
    assert read_window(path, (8, 4, 40, 24), 1 / step).tobytes() == expected.tobytes()
