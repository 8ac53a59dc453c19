import json
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.visualize.browse import SUBSET_COLOURS, draw_panels, regions_at
from adefs_d2.visualize.drawing import class_colour


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed((folder / "index.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, tag, attribute):
        return [found[attribute] for name, found in self.tags if name == tag and attribute in found]


@pytest.fixture
def document(benchmark_folder):
    return json.loads((benchmark_folder / "annotations.json").read_text())


@pytest.fixture
def browse_edited(adefs, document, benchmark_folder, tmp_path):
    """Browses `document`, in a folder that does not record where the images are."""

    def run(*arguments, images=None):
        (tmp_path / "edited").mkdir(exist_ok=True)
        (tmp_path / "edited" / "annotations.json").write_text(json.dumps(document))
        images = ["--images", images or Benchmark(benchmark_folder).image_root]
        output = ["--output", tmp_path / "page", "--limit", 2]
        return adefs("browse", tmp_path / "edited", *output, *images, *arguments)

    return run


def test_the_command_writes_a_page_and_its_pictures_without_torch(benchmark_folder, tmp_path):
    code = "import sys; from adefs_d2.cli import main; main(); assert 'torch' not in sys.modules"
    arguments = ["browse", benchmark_folder, "--output", tmp_path, "--limit", "5"]
    subprocess.run([sys.executable, "-c", code, *arguments], check=True)
    page = Page(tmp_path)
    assert "Generated scenes, not ADE20K" in page.text
    assert len(set(page.values("img", "src"))) == 5
    for source in page.values("img", "src"):
        with Image.open(tmp_path / source) as picture:
            assert picture.size == (3 * 480 + 2 * 4, 384)


def test_boxes_and_label_maps_lie_where_the_annotations_say(benchmark_folder, document):
    benchmark = Benchmark(benchmark_folder)
    for position in range(0, 200, 40):
        image, rows = document["images"][position], benchmark.regions_of_image(position)
        (region,) = regions_at(benchmark, rows[:1])
        panels = draw_panels(benchmark, position, [region], size=3 * image["width"])
        _, boxes, label_map = map(np.asarray, panels)
        ys, xs = np.nonzero((boxes == SUBSET_COLOURS[region.subset]).all(axis=2))
        drawn = [xs.min(), ys.min(), xs.max() + 1 - xs.min(), ys.max() + 1 - ys.min()]
        assert drawn == [3 * value for value in document["annotations"][rows[0]]["crop_box"]]
        centres = label_map[1::3, 1::3]
        for item in [document["annotations"][row] for row in rows] + image["stuff"]:
            inside = coco_mask.decode(item["segmentation"]) > 0
            colour = class_colour(item["category_id"], pale="bbox" not in item)
            assert (centres[inside] == colour).all(axis=1).mean() > 0.8  # tags cover the rest


@pytest.mark.parametrize("split", ["base", "base_val", "novel_test"])
def test_a_split_filter_shows_exactly_its_images(split, browse_edited, document, tmp_path):
    document["annotations"] = document["annotations"][:60]
    assert browse_edited("--split", split, "--limit", 0, "--size", 240)[0] == 0
    splits = {item["id"]: item["split"] for item in document["categories"]}
    wanted = {
        item["image_id"]
        for item in document["annotations"]
        if split in (splits[item["category_id"]], f"base_{item.get('subset')}")
    }
    page = Page(tmp_path / "page")
    assert {item["id"] for item in document["images"] if item["file_name"] in page.text} == wanted
    assert all(f"({split}" in title for title in page.values("li", "title"))


def test_a_class_is_found_by_name_synonym_or_id(browse_edited, document, tmp_path):
    category = next(item for item in document["categories"] if item["split"] == "novel_val")
    category["name"] = "Sofa, couch"
    for text in ("sofa, couch", "COUCH", category["id"]):
        assert browse_edited("--class", text)[0] == 0
        assert Page(tmp_path / "page").values("li", "title") == ["Sofa, couch (novel_val)"] * 2
    status, _, error = browse_edited("--class", "cuoch")
    assert status == 2 and "no class 'cuoch'" in error and "couch" in error
    status, _, error = browse_edited("--class", "couch", "--split", "base")
    assert status == 2 and "no regions of couch in base" in error


@pytest.mark.parametrize(
    "text", ['"><script>alert(1)</script>', "a$_$ {{ 7 * 7 }}", "../../x\n", "椅子" * 500]
)
def test_hostile_names_stay_text(text, browse_edited, document, benchmark_folder, tmp_path):
    image, name = document["images"][0], "<b onload='x'>#?%20.jpg"
    (tmp_path / name).symlink_to(Benchmark(benchmark_folder).image_root / image["file_name"])
    image |= {"file_name": name, "scene": text}
    for item in document["categories"] + document["stuff_categories"]:
        item["name"] = text
    assert browse_edited("--limit", 1, images=tmp_path)[0] == 0
    page = Page(tmp_path / "page")
    assert text in page.text and name in page.text
    assert not any(tag == "script" or "onload" in found for tag, found in page.tags)
    assert {path.name for path in tmp_path.iterdir()} == {name, "edited", "page"}
    assert (tmp_path / "page" / page.values("img", "src")[0]).is_file()


def test_data_without_masks_has_no_label_map(browse_edited, document, tmp_path):
    for item in document["annotations"]:
        item["segmentation"] = []
    for item in document["images"]:
        item["stuff"] = []
    assert browse_edited()[0] == 0
    assert Page(tmp_path / "page").values("img", "width") == [str(2 * 480 + 4)] * 2


def test_moved_or_resized_images_are_named(browse_edited, document, tmp_path):
    status, _, error = browse_edited(images=tmp_path / "elsewhere")
    assert status == 2 and "--images" in error
    document["images"][0]["width"] += 1
    status, _, error = browse_edited()
    assert status == 2 and document["images"][0]["file_name"] in error


def test_only_its_own_page_is_replaced(browse_edited, tmp_path):
    assert browse_edited()[0] == browse_edited()[0] == 0
    (tmp_path / "page" / "index.html").write_text("my site")
    status, _, error = browse_edited()
    assert status == 2 and "--output" in error
    assert (tmp_path / "page" / "index.html").read_text() == "my site"
