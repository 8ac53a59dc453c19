import csv
import json
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from scipy import stats

from adefs_d2.benchmark.folder import Benchmark

AWKWARD = "=1+1 <b>a$_$ a|b [c](d) &amp;"


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed((folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    def count(self, kind):
        return sum(link.startswith(f"data:image/{kind}") for link in self.links)


@pytest.fixture
def results(tiny_run):
    return json.loads((tiny_run / "fewshot.json").read_text())


def save(folder, results):
    folder.mkdir(parents=True)
    (folder / "fewshot.json").write_text(json.dumps(results))
    return folder


def cells(folder, name="report.csv"):
    return list(csv.DictReader((folder / name).open(encoding="utf-8-sig")))


def test_one_run_gives_a_self_contained_page_without_torch(tiny_run, results, tmp_path):
    script = "import sys, adefs_d2.cli as c; c.main(); assert 'torch' not in sys.modules"
    arguments = ["report", tiny_run, "--output", tmp_path]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)
    page = Page(tmp_path)
    assert all(link.startswith(("data:", "#")) for link in page.links)
    assert page.count("svg") == 1 and page.count("jpeg") > 12
    assert "generated scenes, not ADE20K" in page.text
    for row in results["results"]:
        if row["protocol"] == "paper":
            assert f"{row['top1']:.1f} ±{row['top1_ci95']:.1f}" in page.text
    written = [float(row["top1"]) for row in cells(tmp_path, "runs.csv")]
    assert written == pytest.approx([row["top1"] for row in results["results"]], abs=1e-3)


def test_differences_pair_identical_draws_only(adefs, results, tmp_path):
    row = results["results"][0]
    results["results"] = [row]
    first, second = [10.0, 50.0, 30.0], [12.0, 53.0, 31.5]
    for name, trials, draws in [("a", first, "x"), ("b", second, "x"), ("c", second, "y")]:
        row |= {"top1_by_trial": trials, "draws": draws}
        save(tmp_path / name, results)
    assert adefs("report", tmp_path)[0] == 0
    [cell] = [c for c in cells(tmp_path / "report") if c["metric"] == "top1_minus_reference"]
    low, high = stats.ttest_rel(second, first).confidence_interval()
    assert cell["group"] == "b"
    assert float(cell["ours"]) == pytest.approx((high + low) / 2, abs=1e-3)
    assert float(cell["ci95"]) == pytest.approx((high - low) / 2, abs=1e-3)


def test_runs_are_averaged_only_if_they_differ_in_nothing_but_the_seed(adefs, results, tmp_path):
    row = results["results"][0]
    results["results"] = [row]
    for seed, rate, top1 in [(0, 0.1, 10), (1, 0.1, 20), (2, 0.5, 90)]:
        results["settings"] |= {"SEED": seed, "SOLVER.BASE_LR": rate}
        row["top1"], results["weights_sha256"] = top1, str(seed)
        save(tmp_path / str(seed), results)
    adefs("report", tmp_path)
    table = [cell for cell in cells(tmp_path / "report") if cell["metric"] == "top1"]
    assert [(float(cell["ours"]), cell["seeds"]) for cell in table] == [(15, "2"), (90, "1")]


def test_a_single_run_stands_beside_the_papers_row_and_carries_its_marks(adefs, results, tmp_path):
    results["settings"] |= {"SUPERVISION.CURRICULUM": True, "MODEL.RESNETS.DEPTH": 10}
    results["pretrained"] = results["benchmark"]["box_crop"] = True
    for row in results["results"]:
        row |= {"classifier": "linear", "novel_attributes": True}
    adefs("report", save(tmp_path / "run", results), "--output", tmp_path)
    papers = [cell["paper"] for cell in cells(tmp_path) if cell["paper"]]
    assert papers == ["42.78", "7.81", "16.74", "25.79", "44.69"]  # Table 6, +Attr on ResNet-10
    for name in ("report.html", "report.md", "report.csv", "runs.csv"):
        text = (tmp_path / name).read_text(encoding="utf-8")
        for mark in ("generated", "pretrained", "cropped to their boxes", "novel-class attributes"):
            assert mark in text


def test_the_report_has_base_val_the_heads_and_the_settings_that_differ(adefs, results, tmp_path):
    results["settings"] |= {"SUPERVISION.CURRICULUM": True, "SOLVER.BASE_LR": 0.1}
    for row in results["results"]:
        row["classifier"] = "linear"
    results["base_val"] = {"top1": 41.0, "top5": 71.0}  # as release 0.1.0 wrote it
    save(tmp_path / "a", results)
    save(tmp_path / "b", results | {"weights_sha256": "other"})
    results["settings"] |= {"SOLVER.BASE_LR": 0.5, "OUTPUT_DIR": "elsewhere"}
    results["base_val"] |= {"top1_per_class": 22.0, "top5_per_class": 52.0, "box_iou": 63.0}
    save(tmp_path / "c", results | {"notes": ["No rows for cosine."]})
    assert adefs("report", tmp_path)[0] == 0

    markdown = (tmp_path / "report/report.md").read_text(encoding="utf-8").splitlines()
    assert [line for line in markdown if "| 71.0 |" in line] == [
        "| a | 41.0 | n/a | 42.78 | 71.0 | n/a | | reference |",
        "| b | 41.0 | n/a | 42.78 | 71.0 | n/a | | only the weights |",
        "| c | 41.0 | 22.0 | 42.78 | 71.0 | 52.0 | box iou 63.0 | SOLVER.BASE_LR: 0.1 → 0.5 |",
    ]
    text = Page(tmp_path / "report").text
    for part in ("22.0", "box iou 63.0", "SOLVER.BASE_LR: 0.1 → 0.5", "c: No rows for cosine."):
        assert part in text
    cell = next(c for c in cells(tmp_path / "report") if c["metric"] == "base_val_box_iou")
    assert (cell["group"], float(cell["ours"])) == ("c", 63)
    assert cell["differs_from_reference"] == "SOLVER.BASE_LR: 0.1 → 0.5"


def test_names_stay_text(adefs, results, benchmark_folder, scenes, tmp_path):
    benchmark = shutil.copytree(benchmark_folder, tmp_path / "benchmark")
    document = json.loads((benchmark / "annotations.json").read_text())
    for category in document["categories"]:
        category["name"] = AWKWARD
    (benchmark / "annotations.json").write_text(json.dumps(document))
    fingerprint = Benchmark(benchmark).fingerprint
    results["benchmark"] |= {"folder": str(benchmark), "fingerprint": fingerprint}
    results["predicted_attributes"][0]["attributes"] = {AWKWARD + "\n# x": 0.5}
    run = save(tmp_path / AWKWARD, results)
    assert adefs("report", run, "--output", tmp_path, "--images", scenes)[0] == 0

    page = Page(tmp_path)
    assert "b" not in page.tags and page.text.count(AWKWARD) > 12
    markdown = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert AWKWARD in re.sub(r"\\(.)", r"\1", markdown)
    unescaped = re.sub(r"\\.", "", markdown)
    assert not set("<$[&") & set(unescaped)
    for table in re.findall(r"(?:^\|.*\n)+", unescaped, re.MULTILINE):
        assert len({line.count("|") for line in table.splitlines()}) == 1
    assert {cell["group"] for cell in cells(tmp_path)} == {f"'{AWKWARD}"}
    assert {row["run"] for row in cells(tmp_path, "runs.csv")} == {f"'{AWKWARD}"}


def test_moved_data_costs_only_the_pictures(adefs, results, benchmark_folder, scenes, tmp_path):
    results["benchmark"]["folder"] = str(tmp_path / "gone")
    run, moved = save(tmp_path / "run", results), tmp_path / "a" / "moved"
    moved.mkdir(parents=True)
    shutil.copy(benchmark_folder / "annotations.json", moved)

    def report(*flags):
        assert adefs("report", run, *flags)[0] == 0
        return Page(run / "report")

    page = report()
    assert "--benchmark" in page.text and "table" in page.tags and not page.count("")
    page = report("--benchmark", moved)
    assert "--images" in page.text and "taken for" in page.text and not page.count("jpeg")
    page = report("--benchmark", moved, "--images", scenes)
    assert "left out" not in page.text and page.count("jpeg")
    status, _, error = adefs("report", run, "--benchmark", moved, "--images", run)
    assert status == 2 and "--images" in error


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "holds no fewshot.json"),
        ('{"format_version": 1, "resu', "valid JSON"),
        ("[]", "no format version"),
        ('{"format_version": 99}', "Upgrade"),
        ('{"format_version": 1, "results": []}', "damaged"),
    ],
)
def test_a_bad_run_is_named(adefs, tmp_path, content, message):
    if content:
        (tmp_path / "fewshot.json").write_text(content)
    status, _, error = adefs("report", tmp_path)
    assert status == 2 and message in error and str(tmp_path) in error
    assert not (tmp_path / "report").exists()
