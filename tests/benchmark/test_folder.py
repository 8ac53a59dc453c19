import json
import shutil
from pathlib import Path

import pytest

from adefs_d2.benchmark.build import BuildOptions, build_benchmark
from adefs_d2.benchmark.folder import SUBSETS, Benchmark
from adefs_d2.common.errors import UserError
from adefs_d2.common.images import read_image

VERSION_1 = Path(__file__).parents[1] / "fixtures/v1/benchmark"


@pytest.fixture
def project(few_scenes, tmp_path):
    source = shutil.copytree(few_scenes, tmp_path / "project/scenes")
    build_benchmark(source, source.with_name("out"), BuildOptions(base_min=3, novel_min=2))
    return source.parent


def test_format_1_opens():
    benchmark = Benchmark(VERSION_1)
    assert [len(benchmark.regions_in(subset)) for subset in SUBSETS] == [18, 3, 8, 30]
    assert [read_image(benchmark.image_path(i))[1] for i in benchmark.images] == [(64, 80)] * 20
    annotations = json.loads((VERSION_1 / "annotations.json").read_bytes())["annotations"]
    for position, image in enumerate(benchmark.images):
        boxes = [
            list(benchmark.annotations[i].crop_box) for i in benchmark.regions_of_image(position)
        ]
        assert boxes == [a["crop_box"] for a in annotations if a["image_id"] == image.id]


def test_only_base_training_regions_give_parts(benchmark_folder):
    benchmark = Benchmark(benchmark_folder)
    expected = {
        (item.category_id, part)
        for item in benchmark.annotations
        for part in item.parts
        if item.subset == "train"
    }
    assert {(benchmark.categories[c].id, part) for c, part in benchmark.training_parts} == expected
    assert expected


def test_the_folder_moves_alone_or_with_its_images(project, tmp_path):
    alone = shutil.copytree(project / "out", tmp_path / "far/away")
    assert Benchmark(alone).image_root == project / "scenes"
    moved = project.rename(tmp_path / "déplacé ici")
    assert Benchmark(moved / "out").image_root == moved / "scenes"


def test_moved_images_are_given_or_recorded(project, tmp_path):
    images, record = (project / "scenes").rename(tmp_path / "x"), project / "out/image_root.json"
    with pytest.raises(UserError, match=r"DATASETS\.IMAGE_ROOT.*image_root\.json"):
        _ = Benchmark(project / "out").image_root
    assert Benchmark(project / "out", images).image_root == images
    record.write_text(json.dumps({"image_roots": str(images)}))
    with pytest.raises(UserError, match="must look like"):
        _ = Benchmark(project / "out").image_root
    record.write_text(json.dumps({"image_roots": [str(images)]}))
    assert Benchmark(project / "out").image_root == images


CHANGES = {
    "version 2.*Upgrade": lambda _: b'{"info": {"format_version": 2}, "images": "new"}',
    "no format version": lambda _: b'{"info": {}, "images": [], "annotations": []}',
    "damaged.*truncated": lambda content: content[:-500],
    "damaged.*KeyError": lambda content: content.replace(b'"image_id":1,', b'"image_id":99,'),
    "damaged.*Unicode": lambda content: content.replace(b"generated", b"g\xe9n\xe9r\xe9"),
}


@pytest.mark.parametrize("reason", CHANGES)
def test_a_newer_foreign_or_damaged_file_is_refused(tmp_path, reason):
    content = (VERSION_1 / "annotations.json").read_bytes()
    (tmp_path / "annotations.json").write_bytes(CHANGES[reason](content))
    with pytest.raises(UserError, match=reason):
        Benchmark(tmp_path)
