import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from adefs_d2.benchmark.folder import Benchmark

COUNTS = ("--base-min", 3, "--novel-min", 2)


@pytest.fixture
def build(adefs, few_scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda output, *flags: adefs("build", few_scenes, "--output", output, *flags)


def test_pycocotools_decodes_masks_that_match_the_label_maps(benchmark_folder, scenes):
    coco = COCO(benchmark_folder / "annotations.json")
    assert coco.dataset["info"]["format_version"] == 1
    for image in coco.dataset["images"][:30]:
        colours = np.array(Image.open(scenes / image["file_name"].replace(".jpg", "_seg.png")), int)
        labels = colours[..., 0] // 10 * 256 + colours[..., 1]
        for item in coco.imgToAnns[image["id"]]:
            mask = coco.annToMask(item).astype(bool)
            assert labels[mask].tolist() == [item["category_id"]] * item["area"]
            assert coco_mask.toBbox(item["segmentation"]).tolist() == item["bbox"]
            assert ("subset" in item) == (coco.cats[item["category_id"]]["split"] == "base")
        for item in image["stuff"]:
            mask = coco_mask.decode(item["segmentation"])
            assert np.array_equal(mask, labels == item["category_id"])


def test_the_bytes_depend_on_the_seed_and_not_on_the_workers(build, tmp_path):
    def built(workers, seed):
        assert build("out", *COUNTS, "--workers", workers, "--seed", seed, "--overwrite")[0] == 0
        return (tmp_path / "out/annotations.json").read_bytes()

    assert built(0, 0) == built(1, 0) == built(3, 0)
    assert json.loads(built(1, 1))["annotations"] != json.loads(built(1, 0))["annotations"]


def test_the_builder_never_imports_torch(few_scenes, tmp_path):
    code = "import sys; from adefs_d2.cli import main; main(); assert 'torch' not in sys.modules"
    arguments = map(str, ["build", few_scenes, "--output", tmp_path / "out", *COUNTS])
    subprocess.run([sys.executable, "-c", code, *arguments], check=True)
    assert Benchmark(tmp_path / "out").categories


def test_one_table_can_give_the_split_attributes_and_senses(build, tmp_path, benchmark_folder):
    first, second = Benchmark(benchmark_folder).categories[:2]
    rows = f'id,name,split,attributes,synset\n{first.id},,Base,red;<b>,\n,"{second.name}",'
    (tmp_path / "mine.csv").write_text(rows + "novel-test,red,none\n")
    flags = [
        text for flag in ("--split-file", "--attributes", "--senses") for text in (flag, "mine.csv")
    ]
    assert build("out", *flags)[0] == 0
    benchmark = Benchmark("out")
    assert (benchmark.info.split_rule, benchmark.attribute_names) == ("file", ["<b>", "red"])
    assert [(c.id, c.split, c.attributes, c.wordnet) for c in benchmark.categories] == [
        (first.id, "base", [1, 1], first.wordnet),
        (second.id, "novel_test", [0, 1], []),
    ]


EARLY_REFUSALS = {
    "Give either": (["--split", "counts", "--split-file", "t.csv"], "id,split\n1,base"),
    "go with --split counts": (["--split", "paper", "--base-min", 50], ""),
    "must not exceed": (["--base-min", 5], ""),
    "--novel-val does not apply": (["--split-file", "t.csv", "--novel-val", 1], "id,split\n1,base"),
    "are for CUB": (["--box-crop"], ""),
    "--images does not apply": (["--images", "."], ""),
    "no published split": (["--split", "paper"], ""),
    "absent.csv": (["--senses", "absent.csv"], ""),
    "needs a heading row": (["--attributes", "t.csv"], "name,colour\nbag,red"),
    "names no class": (["--attributes", "t.csv"], "name,attributes\nunicorn,red"),
    "WordNet": (["--senses", "t.csv"], "id,synset\n1,unicycorn.n.01"),
    "'train' of class 1": (["--split-file", "t.csv"], "id,split\n1,train"),
    "puts no class": (["--split-file", "t.csv"], "id,split\n1,novel_test"),
}


@pytest.mark.parametrize("reason", EARLY_REFUSALS)
def test_mistakes_are_refused_before_anything_is_written(build, tmp_path, reason):
    flags, table = EARLY_REFUSALS[reason]
    (tmp_path / "t.csv").write_text(table)
    status, _, message = build("out", *flags)
    assert status == 2 and reason in message
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [([], "No base class has a region"), ([*COUNTS, "--novel-val", 99], "--novel-val is 99")],
)
def test_a_split_that_the_counts_rule_out_costs_no_second_scan(build, tmp_path, flags, reason):
    status, _, message = build("out", *flags)
    assert status == 2 and reason in message
    assert "Resumed: 10 images" in build("out", *COUNTS)[1]
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize("output", ["mine", "mine/annotations.json"])
def test_the_users_own_files_are_never_overwritten(build, tmp_path, output):
    (tmp_path / "mine").mkdir()
    (path := tmp_path / "mine/annotations.json").write_text("mine")
    status, _, message = build(output, *COUNTS, "--overwrite")
    assert status == 2 and "is not a benchmark" in message
    assert path.read_text() == "mine"


def test_an_empty_folder_is_filled_in_place_and_then_needs_overwrite(build, tmp_path):
    inode = tmp_path.stat().st_ino
    assert build(".", *COUNTS)[0] == 0
    assert tmp_path.stat().st_ino == inode
    assert {path.name for path in tmp_path.iterdir()} == {"annotations.json", "image_root.json"}
    assert "Add --overwrite" in build(".", *COUNTS)[2]
    (tmp_path / "image_root.json").write_text("{")
    assert build(".", *COUNTS, "--overwrite")[0] == 0
    assert Benchmark(".").image_root.is_dir()
