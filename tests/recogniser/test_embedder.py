import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.data.views import to_tensor
from adefs_d2.fewshot.extraction import extract
from adefs_d2.recogniser.extraction import embed_photos
from adefs_d2.recogniser.inputs import Photo, check_photos, list_queries
from adefs_d2.recogniser.teaching import load_embedder


def pooled_vectors(embedder, photos):
    return torch.cat([pooled for pooled, _ in embed_photos(embedder, photos)])


@pytest.mark.parametrize("model", ["image", "region", "episodic"])
def test_crop_boxes_get_the_features_that_evaluation_gives_them(model, configs, benchmark_folder):
    embedder, benchmark = load_embedder(None, configs[model]), Benchmark(benchmark_folder)
    embedder.box_growth = 1
    regions, photos = benchmark.regions_in("novel_test")[:12], []
    for region in regions:
        image = benchmark.images[benchmark.regions["image"][region]]
        size, box = (image.height, image.width), benchmark.annotations[region].crop_box
        photos.append(Photo(benchmark.image_path(image), "", size=size, boxes=[box]))
    expected = extract(embedder.model, benchmark, regions).query
    errors = (pooled_vectors(embedder, photos) - expected).norm(dim=1)
    assert (errors < 0.03 * (expected - expected.mean(dim=0)).norm(dim=1)).all()


@pytest.mark.parametrize("model", ["image", "region"])
def test_batching_keeps_each_box_with_its_image(model, configs, paint):
    embedder, images = load_embedder(None, configs[model]), [paint("red"), paint("blue", 1)]
    boxes = [[n % 40, n % 23, 20 + n % 7, 25] for n in range(70)]
    together = pooled_vectors(embedder, check_photos(list_queries(images, boxes), False))
    alone = [embedder(to_tensor(image), torch.tensor(boxes).float())[0] for image in images]
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("model", ["image", "region"])
def test_a_large_jpeg_decodes_small_and_keeps_its_boxes_in_place(model, configs, paint, tmp_path):
    embedder, path = load_embedder(None, configs[model]), tmp_path / "large.jpg"
    paint("red").resize((1603, 1201), Image.Resampling.BICUBIC).save(path, quality=95)
    boxes = [[100, 100, 500, 400], [900, 700, 600, 450]]
    (photo,) = check_photos(list_queries(path, boxes), False)
    assert photo.read(embedder.needed_scale(torch.tensor(boxes).float(), photo.size)).width < 500
    full = embedder(to_tensor(Image.open(path)), torch.tensor(boxes).float())[0]
    assert np.all(F.cosine_similarity(pooled_vectors(embedder, [photo]), full).numpy() > 0.995)
