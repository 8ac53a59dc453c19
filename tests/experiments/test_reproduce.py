import csv
import json
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from scipy import stats

from adefs_d2.cli import main
from adefs_d2.engine.trainer import Trainer
from adefs_d2.experiments import duration
from adefs_d2.experiments.plan import make_plan, read_overlay

TINY = Path(__file__).parents[1] / "tiny.yaml"
SMALL = ["--overlay", TINY, "MODEL.DEVICE", "cpu", "FEWSHOT.SPLITS", "novel_test"]
SMALL += ["FEWSHOT.TUNE", "False", "INPUT.MIN_SIZE_TEST", "32", "SOLVER.CHECKPOINT_PERIOD", "2"]


@pytest.fixture(scope="module")
def data(make_small_benchmark):
    return make_small_benchmark(images=40, base_min=10, novel_min=6)


def command(data, output, *flags, tables="table1"):
    return [
        "reproduce",
        "--benchmark",
        data,
        "--tables",
        tables,
        "--output",
        output,
        *flags,
        *SMALL,
    ]


@pytest.fixture(scope="module")
def finished(data, tmp_path_factory):
    output = tmp_path_factory.mktemp("finished")
    main(list(map(str, command(data, output, "--seeds", 2))))
    return output


def cells(output):
    return list(csv.DictReader((output / "report/report.csv").open(encoding="utf-8-sig")))


def weights(output):
    paths = output.glob("stages/*seed0*/model_final.pth")
    return {path.parent.name: torch.load(path)["model"] for path in paths}


def test_plan_shares_stages_and_writes_nothing(adefs, data, tmp_path):
    status, out, _ = adefs(*command(data, tmp_path / "out", "--plan", tables="1,3,5"))
    # Table 1 has 5 stages, Table 3 adds 4, and Table 5 evaluates 4 of them in another way.
    assert status == 0 and "9 of 9 stages to train, 13 of 13 evaluations" in out
    assert "minutes of training on cpu" in out and not (tmp_path / "out").exists()


@pytest.mark.parametrize(("side", "seconds"), [(64, 0.1), (272, 0.4), (272, 4)])
def test_the_estimate_is_the_steps_times_their_length(data, tmp_path, monkeypatch, side, seconds):
    clock = [0.0]

    def step(trainer, batch):
        clock[0] += seconds * len(batch.file_names)

    monkeypatch.setattr(Trainer, "step", step)
    monkeypatch.setattr(duration, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    settings = ["SOLVER.MAX_ITER=0", "MODEL.DEVICE=cpu", f"INPUT.MIN_SIZE_TRAIN={side}"]
    plan = make_plan(["1"], {"ade": data}, tmp_path, read_overlay(str(TINY), settings), seeds=2)
    benchmark = plan.benchmarks["ade"]
    images = len(set(benchmark.regions["image"][benchmark.regions_in("base_train")]))
    epochs = 2 * (3 * 6 + 2 * 4)  # three first stages and two later ones, for each seed
    assert duration.training_seconds(plan) == pytest.approx(epochs * images * seconds, rel=1e-3)


def test_stages_validate_once_unless_that_chooses_their_weights(data, tmp_path):
    folders = {"ade": data, "cub": data}
    for job in make_plan(["1", "cub_losses"], folders, tmp_path, {}, seeds=1).jobs.values():
        for stage in job.stages:
            is_agam = job.table.dataset == "cub"
            assert (250 * is_agam, is_agam) == (stage.TEST.EVAL_PERIOD, stage.FEWSHOT.HOOK)
            if is_agam:
                episodes = stage.SOLVER.MAX_ITER * stage.EPISODES.PER_BATCH
                assert episodes == {1: 50_000, 5: 40_000}[stage.EPISODES.SHOTS]


def test_report_has_means_and_paired_differences_over_seeds(finished):
    def top1(config):
        paths = sorted(finished.glob(f"evaluations/{config}-seed*/fewshot.json"))
        rows = [row for path in paths for row in json.loads(path.read_text())["results"]]
        wanted = ("paper", "linear", 5)
        return [r["top1"] for r in rows if (r["protocol"], r["classifier"], r["shots"]) == wanted]

    ours = {c["metric"]: c for c in cells(finished) if c["row"].endswith("+Seg, CL")}
    assert float(ours["top1"]["ours"]) == pytest.approx(sum(top1("fcn_R18")) / 2, abs=1e-3)
    assert (ours["top1"]["seeds"], ours["top1"]["paper"]) == ("2", "26.57")
    for mark in ("generated scenes", "not the paper's 193", "changed settings"):
        assert mark in ours["top1"]["marks"]
    low, high = stats.ttest_rel(top1("fcn_R18"), top1("baseline_R18")).confidence_interval()
    difference = ours["top1_minus_reference"]
    assert float(difference["ours"]) == pytest.approx((low + high) / 2, abs=1e-3)
    assert float(difference["ci95"]) == pytest.approx((high - low) / 2, abs=1e-3)


def test_a_killed_run_resumes_after_a_move_to_the_same_weights(
    adefs, data, finished, tmp_path, monkeypatch
):
    steps, step, fatal = [], Trainer.step, [11]  # two stages, then the third's fourth step

    def counted(trainer, batch):
        if len(steps) in fatal:
            fatal.clear()
            raise KeyboardInterrupt
        steps.append(trainer.iter)
        step(trainer, batch)

    monkeypatch.setattr(Trainer, "step", counted)
    assert adefs(*command(data, tmp_path / "first"))[0] == 130
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    assert "resume   stages/fcn-" in adefs(*command(data, moved, "--plan"))[1]
    del steps[11:]  # those that the plan timed
    assert adefs(*command(data, moved))[0] == 0
    assert steps[11:] == [2, 3, *range(4), *range(4)]
    torch.testing.assert_close(weights(moved), weights(finished), rtol=0, atol=0)


def test_sigterm_saves_and_says_how_to_continue(adefs, data, tmp_path, monkeypatch):
    step = Trainer.step

    def signalled(trainer, batch):
        signal.raise_signal(signal.SIGTERM)
        step(trainer, batch)

    monkeypatch.setattr(Trainer, "step", signalled)
    status, out, _ = adefs(*command(data, tmp_path))
    assert status == 0 and "The same command continues" in out
    assert [path.name for path in tmp_path.glob("stages/*/*.pth")] == ["model_last.pth"]


def test_other_settings_get_their_own_table_and_reuse_the_stages(
    adefs, data, finished, tmp_path, monkeypatch
):
    output = shutil.copytree(finished, tmp_path / "copy")
    monkeypatch.delattr(Trainer, "step")
    assert "0 of 5 evaluations to run" in adefs(*command(data, output))[1]
    assert cells(output) == cells(finished)
    assert adefs(*command(data, output), "FEWSHOT.TRIALS", 2)[0] == 0
    tables = {(cell["table"], cell["seeds"]) for cell in cells(output)}
    assert len({title for title, _ in tables}) == 2
    assert sorted(seeds for _, seeds in tables) == ["1", "2"]
    monkeypatch.undo()
    assert "5 of 5 stages" in adefs(*command(data, output, "--plan"), "SOLVER.BASE_LR", 0.01)[1]


def test_other_data_shares_no_stage(adefs, benchmark_folder, finished):
    assert "5 of 5 stages" in adefs(*command(benchmark_folder, finished, "--plan"))[1]


def test_an_overlay_leaves_alone_what_a_table_compares(data, tmp_path):
    plan = make_plan(["6"], {"ade": data}, tmp_path, read_overlay(str(TINY), []), seeds=1)
    depths = [job.evaluation.MODEL.RESNETS.DEPTH for job in plan.jobs.values()]
    assert depths == [10] * 5 + [34] * 5


def test_agam_tables_train_each_count_of_shots_and_use_the_best_weights(adefs, data, tmp_path):
    sizes = ["INPUT.REGION.SIZE=16", "EPISODES.WAYS=2", "EPISODES.QUERIES=1", "SOLVER.MAX_ITER=1"]
    sizes += ["EPISODES.TEST_COUNT=4", "FEWSHOT.CLASSIFIERS=[]"]
    flags = ["--sun", data, "--tables", "sun_losses", "--output", tmp_path]
    assert adefs("reproduce", *flags, *SMALL, *sizes)[0] == 0
    runs = [json.loads(path.read_text()) for path in tmp_path.glob("evaluations/*/fewshot.json")]
    assert sorted(run["settings"]["EPISODES.SHOTS"] for run in runs) == [1] * 5 + [5] * 5
    for run in runs:
        assert run["settings"]["MODEL.WEIGHTS"].endswith("model_best.pth")
        assert {row["shots"] for row in run["results"]} == {run["settings"]["EPISODES.SHOTS"]}
    table = cells(tmp_path)
    assert sum(cell["metric"] == "top1_minus_control" for cell in table) == 4 * 2
    for cell in table:
        assert cell["ours"]
        assert ("novel-class attributes" in cell["marks"]) != ("without" in cell["row"])


def test_am3_stands_beside_agam_and_above_the_quoted_figures(adefs, data, tmp_path):
    sizes = ["INPUT.REGION.SIZE=16", "EPISODES.WAYS=2", "EPISODES.QUERIES=1", "SOLVER.MAX_ITER=1"]
    sizes += ["EPISODES.TEST_COUNT=4", "FEWSHOT.CLASSIFIERS=[]"]
    flags = ["--sun", data, "--tables", "sun_rivals", "--output", tmp_path]
    assert adefs("reproduce", *flags, *SMALL, *sizes)[0] == 0
    table = {c["row"]: c for c in cells(tmp_path) if (c["metric"], c["shots"]) == ("top1", "1")}
    am3, quoted = table["AM3"], table["Comp., ResNet-10"]
    assert am3["ours"] and am3["paper"] == "62.79" and "novel-class attributes" in am3["marks"]
    assert (quoted["group"], quoted["ours"], quoted["paper"]) == ("Published only", "", "45.9")
    assert quoted["marks"] == "uses attributes"
    assert "Comp., ResNet-10" in next(tmp_path.rglob("report.html")).read_text()


def test_rows_that_the_data_cannot_supply_are_refused_before_training(adefs, data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "benchmark")
    document = json.loads((copy / "annotations.json").read_text())
    for image in document["images"]:
        image.pop("stuff", None)
    (copy / "annotations.json").write_text(json.dumps(document))
    images = ["DATASETS.IMAGE_ROOT", data.parent / "scenes"]
    status, _, error = adefs(*command(copy, tmp_path / "out", tables="2"), *images)
    assert status == 2 and "paper/stuff_R18" in error and "paper/object_background_R18" in error
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("tables", "settings", "message"),
    [
        ("table7", [], "there is no 'table7'"),
        ("cub_conv4", [], "give --cub DIR"),
        ("1", ["FEWSHOT.SHOTS", "1"], "[5] in FEWSHOT.SHOTS"),
        ("1", ["SOLVER.MAX_ITERS", "1"], "Did you mean SOLVER.MAX_ITER?"),
        ("1", ["SOLVER.WARMUP_ITERS", "9"], "only 4 steps"),
        ("1", ["SEED"], "KEY VALUE pairs"),
    ],
)
def test_mistakes_end_in_one_message(adefs, data, tmp_path, tables, settings, message):
    status, _, error = adefs(*command(data, tmp_path / "out", tables=tables), *settings)
    assert status == 2 and message in error
    assert not (tmp_path / "out").exists()


def test_two_processes_fill_a_table(start_adefs, data, tmp_path):
    process = start_adefs(*command(data, tmp_path, "--num-gpus", 2, tables="figure4"))
    out = process.communicate()[0]
    assert process.returncode == 0 and out.count("The report is") == 1, out
    assert sum(cell["metric"] == "top1" and bool(cell["ours"]) for cell in cells(tmp_path)) == 4
