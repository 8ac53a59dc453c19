import json
from collections import Counter

import pytest

from adefs_d2.benchmark.class_tables import TABLES, attribute_vectors, read_class_column
from adefs_d2.common.errors import UserError
from adefs_d2.common.tables import read_table
from adefs_d2.sources import ClassInfo

NAMES = {1: "bag", 2: "bag", 3: "car, auto", 4: "Café_table", 5: "bag, suitcase", 6: "=1+1"}


def shipped(name, column):
    return [row for _, row in read_table(TABLES / name, column)]


@pytest.fixture
def read(tmp_path):
    def read_rows(rows):
        (path := tmp_path / "mine.csv").write_text(f"id,name,value\n{rows}", encoding="utf-8")
        return read_class_column(path, "value", [ClassInfo(*item) for item in NAMES.items()])

    return read_rows


def test_rows_match_by_id_name_or_first_name(read, caplog):
    rows = "2.0,,a\n,car,b\n,CAFE\u0301 table,c\n5,bag,d\n,=1+1,e\n,unicorn,f\n"
    assert read(rows) == {2: "a", 3: "b", 4: "c", 5: "d", 6: "e"}
    assert "lacks: unicorn" in caplog.text


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (",bag,a", "line 2: 'bag' names classes 1, 2. Add an id"),
        ("4,car,a", "has the id 3, not 4"),
        ("1.5,,a", "not a whole number"),
        (",,a", "needs its class"),
        ("3,,a\n,car,b", "line 3: 'car' already has a different row"),
        (",unicorn,a", "names no class"),
        ("", "no rows"),
    ],
)
def test_doubtful_rows_are_refused(read, rows, reason):
    with pytest.raises(UserError, match=reason):
        read(rows)


def test_attribute_cells_become_vectors():
    names, vectors = attribute_vectors({1: "Red; has_legs;", 2: "", 3: "has legs,soft | red"})
    assert (names, vectors) == (["has legs", "red", "soft"], {1: [1, 1, 0], 3: [1, 1, 1]})


def test_the_attribute_table_uses_all_of_its_vocabulary_and_nothing_else():
    vocabulary = [row["attribute"] for row in shipped("attribute_vocabulary.csv", "group")]
    rows = shipped("attributes.csv", "attributes")
    assert sorted({name for row in rows for name in row["attributes"].split(";")}) == sorted(
        vocabulary
    )
    assert Counter(dataset for dataset, _ in {(r["dataset"], r["id"]) for r in rows}) == {
        "ade": 482,
        "coco": 80,
    }


def test_every_shipped_table_says_that_it_is_model_labelled():
    assert {path.read_text()[:16] for path in TABLES.glob("*.csv")} == {"# Model-labelled"}


def test_shipped_senses_exist_and_name_the_same_classes(wordnet):
    classes = {(r["dataset"], r["id"], r["name"]) for r in shipped("attributes.csv", "attributes")}
    for row in shipped("wordnet_senses.csv", "synset"):
        assert (row["dataset"], row["id"], row["name"]) in classes
        assert row["synset"] == "none" or wordnet.synset(row["synset"]).pos() == "n"


def test_the_tables_against_the_papers_classes(real_data):
    counts = json.loads((real_data / "ade-fewshot-authors/sortedID.json").read_text())
    paper = {str(class_id) for class_id, _ in counts}
    rows = shipped("attributes.csv", "attributes")
    assert {row["id"] for row in rows if row["dataset"] == "ade"} == paper
    assert len(paper & {row["id"] for row in shipped("ade_stuff.csv", "name")}) == 14
