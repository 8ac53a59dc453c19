import json
from pathlib import Path

import pytest

from adefs_d2.evaluation.results import FewShotResults
from adefs_d2.evaluation.results_text import format_results

VERSION_1 = Path(__file__).parents[1] / "fixtures/v1"


@pytest.fixture
def results():
    return FewShotResults.read(VERSION_1 / "fewshot.json")


def test_a_version_1_file_is_written_back_with_every_field(results, tmp_path):
    assert {row.protocol for row in results.results} == {
        *("paper", "disjoint", "episodes", "all_classes")
    }
    results.write(tmp_path / "again.json")
    original = json.loads((VERSION_1 / "fewshot.json").read_text())
    assert json.loads((tmp_path / "again.json").read_text()) == original | {
        "notes": [],
        "finding": None,
    }


def test_a_version_1_file_prints_as_it_did(results):
    printed = (VERSION_1 / "fewshot_printed.txt").read_text(encoding="utf-8")
    assert format_results(results) == printed.rstrip()


def test_notes_and_left_out_classes_are_kept_and_printed_once(results, tmp_path):
    results.notes, results.weights_sha256 = ["The linear classifier did not converge."], None
    results.results = results.results[:2]
    for row in results.results:
        row.left_out = ["kite", "drum"]
    results.write(tmp_path / "fewshot.json")
    text = format_results(FewShotResults.read(tmp_path / "fewshot.json"))
    for part in (results.notes[0], "left out: kite; drum", "untrained weights"):
        assert text.count(part) == 1
