import csv
import json
import shutil
from pathlib import Path

import pytest

from adefs_d2.common.files import locked
from adefs_d2.sources import Journal

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@pytest.fixture
def predict(adefs, recogniser_file, examples):
    """On seven photos, whose names repeat."""
    shutil.copytree(examples, "photos")
    return lambda *arguments: adefs("predict", recogniser_file, "photos", *arguments)


def rows(pattern):
    files = sorted(Path().glob(pattern))
    return [row for file in files for row in csv.DictReader(file.read_text().splitlines())]


def test_shards_given_the_same_outputs_add_up_to_one_run(predict):
    predict("--output", "whole.csv")
    outputs = "--output", "photos/out.csv", "--pictures", "photos"
    with locked(Path("photos/out.shard-3-of-3.csv")):  # as if the third were running
        assert [predict(*outputs, "--shard", f"{n}/3")[0] for n in (1, 2, 3)] == [0, 0, 2]
    assert "Wrote photos/out.shard-3-of-3.csv" in predict(*outputs, "--shard", "3/3")[1]
    joined, whole = (
        sorted((row["image"], row["label_1"]) for row in rows(pattern))
        for pattern in ("photos/out.*.csv", "whole.csv")
    )
    assert (joined, len(whole)) == (whole, 7)
    assert len(list(Path("photos").glob("*.labelled.jpg"))) == 7


def test_a_shard_resumes_only_its_own_work(predict, monkeypatch):
    add = Journal.add

    def interrupted(*arguments):
        add(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "add", interrupted)
        assert predict("--output", "out.csv", "--shard", "1/2")[0] == 130
    for shard, resumes in (("2/2", False), ("1/3", False), ("1/2", True)):
        assert ("had done: 1" in predict("--output", "out.csv", "--shard", shard)[1]) == resumes
    assert len(rows("out.*-of-2.csv")) == 7


@pytest.mark.parametrize("format", ["csv", "json", "coco", "yolo"])
def test_an_empty_shard_writes_empty_results(format, predict):
    suffix = {"coco": ".json", "yolo": ""}.get(format, f".{format}")
    assert predict("--output", f"out{suffix}", "--format", format, "--shard", "9/12")[0] == 0
    output = Path(f"out.shard-09-of-12{suffix}")
    is_empty = {
        "csv": lambda: len(output.read_text().splitlines()) == 1,
        "json": lambda: json.loads(output.read_text()) == [],
        "coco": lambda: json.loads(output.read_text())["images"] == [],
        "yolo": lambda: not any((output / "labels").iterdir()),
    }
    assert is_empty[format]()


def test_one_shard_reports_a_damaged_photo(predict):
    Path("photos/empty.jpg").touch()
    runs = [predict("--shard", f"{number}/3") for number in (1, 2, 3)]
    assert [(status, "empty.jpg" in said) for status, _, said in runs] == [
        (2, True),
        (0, False),
        (0, False),
    ]
    assert predict("--shard", "1/8", "--skip-damaged")[:2] == (0, "")  # it has no other


def test_counting_from_zero_is_refused(predict):
    status, _, message = predict("--shard", "0/8")
    assert (status, "from 1/8 to 8/8" in message) == (2, True)


def test_the_python_call_takes_a_shard(recogniser, examples):
    said = [Path(item.image) for item in recogniser.predict(examples, shard="2/3")]
    assert said == sorted(examples.glob("*/*.png"))[1::3]
