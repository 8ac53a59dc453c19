import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

CASES = Path(__file__).parents[1] / "fixtures" / "cases"
SPELLINGS = CASES / "ade_spellings/ADE20K_2021_17_01"
MISSPELT = ["round tabel", "rund table", "round tabl", "roundd table"]


def test_identical_files_are_one_image(build, tmp_path):
    export = Path(shutil.copytree(CASES / "labelme_folder/export", tmp_path / "export"))
    expected = build.every_class(export)
    for number in range(3):
        shutil.copy(export / f"p{number}.png", export / f"q{number}.png")
        labels = json.loads((export / f"p{number}.json").read_text())
        labels["shapes"][0]["points"][0][0] += 1  # the same object, drawn again
        (export / f"q{number}.json").write_text(json.dumps(labels))
    assert build.every_class(export) == expected
    assert "files that repeat another image: 3" in build.printed


def test_classes_dropped_as_too_rare_are_recorded_by_name(build):
    document = build(SPELLINGS, "--base-min", 8, "--novel-min", 3)
    assert document["info"]["rare_classes"] == dict.fromkeys(MISSPELT, 2)
    assert "too rare (round tabel; " in build.printed


@pytest.mark.parametrize("into", ["round table", "Rund Table"])
def test_a_table_merges_classes(build, tmp_path, into):
    (table := tmp_path / "x.csv").write_text(
        "name,into\n" + "".join(f"{n},{into}\n" for n in MISSPELT)
    )
    document = build(SPELLINGS, "--base-min", 8, "--novel-min", 2, "--merge", table)
    names = {item["id"]: item["name"] for item in document["categories"]}
    regions = Counter(names[item["category_id"]] for item in document["annotations"])
    assert regions == {into.lower(): 8, "block": 8}


def test_a_chain_of_merges_is_refused(build, tmp_path):
    (table := tmp_path / "x.csv").write_text("name,into\nrund table,round tabl\nround tabl,block")
    assert "round tabl is both" in build.refusal(SPELLINGS, "--base-min", 20, "--merge", table)
