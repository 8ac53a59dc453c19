import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.config import config_from_settings
from adefs_d2.fewshot.extraction import extract
from adefs_d2.recogniser.inputs import Photo, check_photos, list_queries
from adefs_d2.recogniser.teaching import load_encoder


def pooled_vectors(encoder, photos):
    return torch.cat([pooled for pooled, _ in encoder.embed(photos)])


@pytest.mark.parametrize("model", ["image", "region", "episodic"])
def test_crop_boxes_get_the_features_that_evaluation_gives_them(model, configs, benchmark_folder):
    encoder, benchmark = load_encoder(None, configs[model]), Benchmark(benchmark_folder)
    encoder.box_growth = 1
    regions, photos = benchmark.regions_in("novel_test")[:12], []
    for region in regions:
        image = benchmark.images[benchmark.regions["image"][region]]
        size, box = (image.height, image.width), benchmark.annotations[region].crop_box
        photos.append(Photo(benchmark.image_path(image), "", size=size, boxes=[box]))
    expected = extract(
        config_from_settings(encoder.settings), encoder.model, benchmark, regions
    ).query
    errors = (pooled_vectors(encoder, photos) - expected).norm(dim=1)
    assert (errors < 0.03 * (expected - expected.mean(dim=0)).norm(dim=1)).all()


@pytest.mark.parametrize("model", ["image", "region"])
def test_batching_keeps_each_box_with_its_image(model, configs, paint):
    encoder, images = load_encoder(None, configs[model]), [paint("red"), paint("blue", 1)]
    boxes = [[n % 40, n % 23, 20 + n % 7, 25] for n in range(70)]
    together = pooled_vectors(encoder, check_photos(list_queries(images, boxes), False))
    alone = [
        pooled_vectors(encoder, check_photos(list_queries(image, [box]), False))
        for image in images
        for box in boxes
    ]
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("model", ["image", "region"])
def test_a_large_jpeg_decodes_small_and_keeps_its_boxes_in_place(model, configs, paint, tmp_path):
    encoder, path = load_encoder(None, configs[model]), tmp_path / "large.jpg"
    paint("red").resize((1603, 1201), Image.Resampling.BICUBIC).save(path, quality=95)
    boxes = [[100, 100, 500, 400], [900, 700, 600, 450]]
    (photo,) = check_photos(list_queries(path, boxes), False)
    read, widths = photo.read, []
    photo.read = lambda scale: widths.append((image := read(scale)).width) or image
    full = pooled_vectors(encoder, check_photos(list_queries(Image.open(path), boxes), False))
    assert np.all(F.cosine_similarity(pooled_vectors(encoder, [photo]), full).numpy() > 0.995)
    assert max(widths) < 500
