"""Builds that are killed or run out of disk, in forked copies of this process."""

import itertools
import multiprocessing
import os
import resource
import shutil
import signal
import sys
from dataclasses import replace

import pytest

from adefs_d2.benchmark.build import BuildOptions, build_benchmark
from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.common.errors import UserError
from adefs_d2.sources.ade2016 import Ade2016

OPTIONS = BuildOptions(base_min=3, novel_min=2, workers=1, overwrite=True)
DISK_EVENTS = {"os.mkdir", "os.rename", "os.remove", "os.rmdir", "sqlite3.connect"}
STARTS = ["absent", "empty", "benchmark"]


def build_in_child(prepare, source, output, options=OPTIONS):
    """The exit status: 2 after a UserError, minus the signal after a kill."""

    def run():
        prepare()
        try:
            build_benchmark(source, output, options)
        except UserError:
            os._exit(2)
        os._exit(0)

    (child := multiprocessing.get_context("fork").Process(target=run)).start()
    child.join()
    return child.exitcode


def opened(folder):
    """What a reader gets from the folder, or None if it does not open."""
    try:
        benchmark = Benchmark(folder)
    except UserError:
        return None
    return benchmark.fingerprint, benchmark.image_root


@pytest.fixture
def finished(few_scenes, tmp_path):
    build_benchmark(few_scenes, tmp_path / "unbroken", OPTIONS)
    return opened(tmp_path / "unbroken")


@pytest.fixture
def fresh_output(few_scenes, tmp_path):
    """The old benchmark has another seed, and images of the same names in another folder."""
    old_scenes = shutil.copytree(few_scenes, tmp_path / "old scenes")
    build_benchmark(old_scenes, tmp_path / "old", replace(OPTIONS, seed=1))
    numbers = itertools.count()

    def make(start):
        (output := tmp_path / str(next(numbers)) / "out").parent.mkdir()
        if start == "empty":
            output.mkdir()
        elif start == "benchmark":
            shutil.copytree(tmp_path / "old", output)
        return output

    return make


def check_rerun(source, output, finished):
    printed = build_benchmark(source, output, OPTIONS)
    assert opened(output) == finished
    left = {path.name for path in output.parent.rglob("*")}
    assert left == {"out", "annotations.json", "image_root.json"}
    return printed


@pytest.mark.parametrize("start", STARTS)
def test_a_kill_before_any_change_to_the_disk(few_scenes, fresh_output, finished, start):
    def kill_at(point):
        changes = itertools.count()

        def hook(event, arguments):
            writes = event == "open" and "w" in str(arguments[1])
            if (writes or event in DISK_EVENTS) and next(changes) == point:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.dont_write_bytecode = True
        sys.addaudithook(hook)

    seen = []
    for point in itertools.count():
        old = opened(output := fresh_output(start))
        status = build_in_child(lambda point=point: kill_at(point), few_scenes, output)
        if status == 0:
            break
        assert status == -signal.SIGKILL
        seen.append(opened(output))
        check_rerun(few_scenes, output, finished)
    assert [state for state, _ in itertools.groupby(seen)] == [old, finished]


def kill_when_reading(number, victim):
    read, builder = Ade2016.read, os.getpid()

    def read_or_kill(source, task):
        if task == source.tasks()[0][number]:
            os.kill(builder if victim == "builder" else os.getpid(), signal.SIGKILL)
        return read(source, task)

    Ade2016.read = read_or_kill


@pytest.mark.parametrize("done", [1, 5, 9])
def test_a_killed_scan_keeps_every_finished_image(few_scenes, fresh_output, finished, done):
    output = fresh_output("absent")
    status = build_in_child(lambda: kill_when_reading(done, "builder"), few_scenes, output)
    assert status == -signal.SIGKILL and not output.exists()
    assert f"Resumed: {done} images" in check_rerun(few_scenes, output, finished)


@pytest.mark.parametrize(("victim", "expected"), [("worker", 2), ("builder", -signal.SIGKILL)])
def test_a_killed_worker_or_parent(few_scenes, fresh_output, finished, victim, expected):
    output, options = fresh_output("absent"), replace(OPTIONS, workers=2)
    held, holder = os.pipe()
    status = build_in_child(lambda: kill_when_reading(9, victim), few_scenes, output, options)
    os.close(holder)
    with os.fdopen(held) as pipe:
        assert pipe.read() == ""  # returns when the last worker has gone
    assert status == expected and not output.exists()
    check_rerun(few_scenes, output, finished)


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("room", [0, 6_000, 50_000])
def test_a_disk_that_fills_during_the_scan(few_scenes, fresh_output, finished, start, room):
    old = opened(output := fresh_output(start))

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    assert build_in_child(limit, few_scenes, output) == 2
    assert opened(output) == old
    check_rerun(few_scenes, output, finished)


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("write", range(3))
def test_a_disk_that_fills_while_publishing(few_scenes, fresh_output, finished, start, write):
    old, writes = opened(output := fresh_output(start)), itertools.count()

    def sync(descriptor):
        if next(writes) == write:
            raise OSError("No space left on device")

    assert build_in_child(lambda: setattr(os, "fsync", sync), few_scenes, output) == 2
    assert opened(output) in (old, finished)
    assert "Resumed: 10 images" in check_rerun(few_scenes, output, finished)


def test_a_damaged_journal_names_the_folder_to_delete(few_scenes, tmp_path):
    with pytest.raises(UserError, match="No base class"):
        build_benchmark(few_scenes, tmp_path / "out", replace(OPTIONS, base_min=99))
    next(tmp_path.rglob("journal.sqlite")).write_text("junk" * 100)
    with pytest.raises(UserError, match=r"\.out\.building; delete that folder"):
        build_benchmark(few_scenes, tmp_path / "out", OPTIONS)
