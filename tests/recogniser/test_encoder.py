import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from torch.nn import functional as F

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.config import config_from_settings
from adefs_d2.fewshot.extraction import extract
from adefs_d2.recogniser.teaching import load_encoder
from adefs_d2.sources import LabelledImage, detection, open_photos, records


def pooled_vectors(encoder, photos):
    return encoder.embed(photos)["pooled"]


def with_boxes(images, boxes):
    return open_photos(images, "predict", boxes=boxes).read_all()


@pytest.mark.parametrize("model", ["image", "region", "episodic"])
def test_crop_boxes_get_the_features_that_evaluation_gives_them(model, configs, benchmark_folder):
    encoder, benchmark = load_encoder(None, configs[model]), Benchmark(benchmark_folder)
    encoder.box_growth = 1
    regions, photos = benchmark.regions_in("novel_test")[:12], []
    for region in regions:
        image = benchmark.images[benchmark.regions["image"][region]]
        size, box = (image.height, image.width), benchmark.annotations[region].crop_box
        segments, path = [detection("", box)], benchmark.image_path(image)
        photos.append(LabelledImage("", *size, segments=segments, source=path))
    expected = extract(
        config_from_settings(encoder.settings), encoder.model, benchmark, regions
    ).query
    errors = (pooled_vectors(encoder, photos) - expected).norm(dim=1)
    assert (errors < 0.03 * (expected - expected.mean(dim=0)).norm(dim=1)).all()


@pytest.mark.parametrize("model", ["image", "region"])
def test_batching_keeps_each_box_with_its_image(model, configs, paint):
    encoder, images = load_encoder(None, configs[model]), [paint("red"), paint("blue", 1)]
    boxes = [[n % 40, n % 23, 20 + n % 7, 25] for n in range(70)]
    together = pooled_vectors(encoder, with_boxes(images, boxes))
    alone = [pooled_vectors(encoder, with_boxes(image, [box])) for image in images for box in boxes]
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("model", ["image", "region"])
def test_a_large_jpeg_decodes_small_and_keeps_its_boxes_in_place(
    model, configs, paint, tmp_path, monkeypatch
):
    encoder, path = load_encoder(None, configs[model]), tmp_path / "large.jpg"
    paint("red").resize((1603, 1201), Image.Resampling.BICUBIC).save(path, quality=95)
    boxes = [[100, 100, 500, 400], [900, 700, 600, 450]]
    (photo,) = with_boxes(path, boxes)
    read, widths = records.read_image, []

    def watched(*arguments):
        image, size = read(*arguments)
        widths.append(image.width)
        return image, size

    monkeypatch.setattr(records, "read_image", watched)
    full = pooled_vectors(encoder, with_boxes(Image.open(path), boxes))
    assert np.all(F.cosine_similarity(pooled_vectors(encoder, [photo]), full).numpy() > 0.995)
    assert max(widths) < 500


@pytest.mark.parametrize("turn", [1, 6])
@pytest.mark.parametrize("boxes", [[[3, 5, 20, 30], [90, 70, 25, 9]], [[1010, 900, 180, 200]]])
def test_only_a_part_of_a_huge_photo_is_kept(turn, boxes, configs, paint, tmp_path, monkeypatch):
    encoder, exif = load_encoder(None, configs["region"]), Image.Exif()
    exif[ExifTags.Base.Orientation] = turn
    paint("red").resize((1208, 1200), Image.Resampling.BICUBIC).save(tmp_path / "a.jpg", exif=exif)
    photos = with_boxes(tmp_path / "a.jpg", boxes)
    whole = pooled_vectors(encoder, photos)
    monkeypatch.setattr("adefs_d2.recogniser.encoder.HUGE_PIXELS", 1000)
    monkeypatch.setattr(records, "read_image", None)
    torch.testing.assert_close(pooled_vectors(encoder, photos), whole, atol=1e-4, rtol=1e-3)
