"""Pixels, boxes, masks and label maps stay aligned through every view."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image
from pycocotools.mask import encode
from scipy import ndimage

from adefs_d2.common.errors import UserError
from adefs_d2.data import views
from adefs_d2.data.batch import PAD_COLOUR, pad_images
from adefs_d2.data.framing import Framing
from adefs_d2.data.mapper import RegionMapper
from adefs_d2.data.views import View, to_tensor

# What stores an upright picture so that this EXIF orientation restores it.
STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    8: Image.Transpose.ROTATE_270,
}


@st.composite
def objects(draw):
    """An L-shaped mask, which no flip or turn leaves the same, with its tight and crop boxes."""
    size, tight, crop = [], [], []
    for _ in "xy":
        length = draw(st.integers(40, 600))
        extent = draw(st.integers(length // 4, length // 2))
        start, margin = draw(st.integers(0, length - extent)), draw(st.integers(0, extent))
        first = max(0, start - margin)
        size.append(length)
        tight.append((start, extent))
        crop.append((first, min(length, start + 2 * extent - margin) - first))
    (x, width), (y, height) = tight
    mask = np.zeros(size[::-1], np.uint8, order="F")
    mask[y : y + height, x : x + width] = 1
    mask[y : y + height // 2, x : x + width // 3] = 0
    return mask, [x, y, width, height], np.float32(crop).T.ravel()


def write_record(path, mask, tight, crop, orientation=1):
    picture, exif = Image.fromarray(255 * mask).convert("RGB"), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = picture.transpose(STORED[orientation]) if orientation in STORED else picture
    stored.save(path, quality=95, exif=exif)
    region = {"bbox": tight, "category_id": 0, "region": 0}
    region["segmentation"] = {"counts": encode(mask)["counts"].decode()}
    record = dict(zip(("height", "width"), mask.shape, strict=True))
    return record | {
        "file_name": path,
        "annotations": [region],
        "ignore": [],
        "proposal_boxes": crop[None],
    }


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("views") / "picture.jpg"


@pytest.mark.parametrize(
    "view",
    [
        ["INPUT.MIN_SIZE_TRAIN", [40, 64, 150], "INPUT.MAX_SIZE_TRAIN", 400],
        ["INPUT.MIN_SIZE_TRAIN", [48], "INPUT.REDUCED_DECODING", False],
        ["INPUT.VIEW", "region", "INPUT.REGION.SHAPE", "outer_square"],
        ["INPUT.VIEW", "region", "INPUT.REGION.SHAPE", "inner_square"],
        ["INPUT.VIEW", "region", "INPUT.REGION.SHAPE", "box", "INPUT.REGION.SCALE", 1.0],
        ["INPUT.VIEW", "region", "INPUT.REGION.RANDOM_CROP", True],
    ],
    ids=["resized", "fully-decoded", "outer", "inner", "box", "random-crop"],
)
def test_everything_stays_aligned(view, tiny_config, path):
    cfg = tiny_config("INPUT.RANDOM_FLIP", "horizontal", "INPUT.REGION.SIZE", 48, *view)
    samples = []
    mapper = replace(RegionMapper.from_config(cfg, training=True), targets={"spy": samples.append})

    @settings(max_examples=30, deadline=None, derandomize=True, database=None)
    @given(objects(), st.sampled_from([1, *STORED]), st.integers(0, 1000))
    def check(shape, orientation, seed):
        mapper(write_record(path, *shape, orientation), seed)
        sample = samples[-1]
        region, view = sample.regions[0], sample.view
        bright, labels = (
            sample.image[0].numpy() > 127,
            sample.label_map([(region, 1)]).pixels() == 1,
        )
        x0, y0, x1, y1 = sample.tight_boxes[0].tolist()
        ys, xs = np.indices(labels.shape) + 0.5

        # The tight box holds the label map, with no room to spare, and the crop box holds it.
        assert not labels[(xs < x0 - 0.01) | (xs > x1 + 0.01)].any()
        assert not labels[(ys < y0 - 0.01) | (ys > y1 + 0.01)].any()
        if min(x0, y0) >= 0 and x1 <= view.width and y1 <= view.height:
            found = xs[labels].min(), ys[labels].min(), xs[labels].max(), ys[labels].max()
            assert found == pytest.approx((x0, y0, x1, y1), abs=1.01)
        margins = (sample.tight_boxes - sample.crop_boxes) * torch.tensor([1, 1, -1, -1])
        assert margins.min() > -1e-3

        # Pixels and labels differ only within one pixel, of the view or the image, of an edge.
        left, top, right, bottom = view.window
        reach = int(np.ceil(max(view.width / (right - left), view.height / (bottom - top))))
        near = [f(labels, 2 * reach + 1) for f in (ndimage.minimum_filter, ndimage.maximum_filter)]
        settled = (near[0] == near[1])[reach:-reach, reach:-reach]
        assert (bright == labels)[reach:-reach, reach:-reach][settled].all()

        # A mask target is the label map, averaged over each cell.
        side = min(labels.shape) // 2
        cells = labels[: 2 * side, : 2 * side].reshape(side, 2, side, 2).mean(axis=(1, 3))
        target = sample.mask_on_grid(region, [0, 0, 2 * side, 2 * side], side)
        assert np.abs(target - cells).mean() < 0.02

    check()
    assert {sample.view.mirrored for sample in samples} == {False, True}


@pytest.mark.parametrize(
    ("size", "enlarge", "expected"),
    [
        ((300, 400), True, (800, 1067)),
        ((300, 400), False, (300, 400)),
        ((3000, 1000), False, (1500, 500)),
        ((1, 9000), True, (1, 1500)),
    ],
)
def test_the_papers_input_size(size, enlarge, expected, tiny_config):
    framing = Framing.from_config(tiny_config("INPUT.ENLARGE", enlarge), training=False)
    assert framing.resized_shape(*size, 800) == expected


def test_region_windows(tiny_config):
    boxes = torch.tensor([[100.0, 100, 200, 140], [0, 0, 4, 4], [0, 0, 400, 300]])
    cfg = tiny_config("INPUT.REGION.SCALE", 1.5, "INPUT.REGION.MIN_WINDOW", 80)
    windows = Framing.from_config(cfg, training=False).windows(boxes, torch.tensor([400.0, 300]))
    assert windows.tolist() == [[75, 45, 225, 195], [0, 0, 80, 80], [0, 0, 400, 300]]


def test_padding_is_below_and_to_the_right():
    images = [torch.full(shape, 7, dtype=torch.uint8) for shape in [(3, 9, 4), (3, 2, 17)]]
    expected = torch.tensor(PAD_COLOUR, dtype=torch.uint8).view(3, 1, 1).repeat(2, 1, 16, 24)
    expected[0, :, :9, :4] = expected[1, :, :2, :17] = 7
    assert torch.equal(pad_images(images, 8), expected)


def test_an_image_that_changed_size_is_refused(path, tiny_config):
    Image.new("RGB", (30, 20)).save(path)
    with pytest.raises(UserError, match=r"picture\.jpg is 30x20, but was 60x40"):
        record = {"file_name": path, "height": 40, "width": 60, "proposal_boxes": [[0, 0, 9, 9]]}
        RegionMapper.from_config(tiny_config(), training=False)(record)


@pytest.mark.parametrize("window", [(3.3, 7.9, 30.1, 25.5), (0, 0, 200, 150), (90.5, 0, 200, 61)])
def test_a_window_warped_from_bytes_is_the_exact_one_rounded(window):
    noise = np.random.default_rng(0).integers(256, size=(30, 40, 3), dtype=np.uint8)
    image = Image.fromarray(noise).resize((200, 150), Image.Resampling.BICUBIC)
    view = View(window, 48, 48, is_crop=True)
    errors = (view.render(image, (150, 200)) - view.render(image, (150, 200), exact=True)).abs()
    assert errors.max() < 2 and errors.mean() < 0.35


@pytest.mark.parametrize("is_crop", [False, True])
def test_a_huge_window_is_not_copied_at_full_size(is_crop, monkeypatch):
    noise = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
    image = Image.fromarray(noise).resize((1601, 1203), Image.Resampling.BICUBIC)
    view = View((0, 0, 1601, 1203), 24, 32, is_crop=is_crop)
    expected, copied = view.render(image, (1203, 1601), exact=True), []
    monkeypatch.setattr(views, "LARGE_PIXELS", 10**6)
    monkeypatch.setattr(
        views, "to_tensor", lambda part: copied.append(part.width) or to_tensor(part)
    )
    assert (view.render(image, (1203, 1601), exact=True) - expected).abs().mean() < 2
    assert max(copied) < 140
