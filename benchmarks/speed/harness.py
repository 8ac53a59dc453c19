"""Interleaved timing, with each contender in a process of its own so that memory is its own."""

import multiprocessing
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

Work = Callable[[], object]


@dataclass
class Timing:
    seconds: float  # the median
    peak_gb: float  # the process's, imports included
    answer: object  # what the work returned


def samples() -> Path:
    if not os.environ.get("ADEFS_TEST_DATA"):
        raise FileNotFoundError("ADEFS_TEST_DATA does not name the folder of real samples")
    return Path(os.environ["ADEFS_TEST_DATA"]).resolve()


def memory_gb(field: str = "VmHWM", file: str = "/proc/self/status") -> float:
    found = re.search(rf"^{field}:\s+(\d+) kB", Path(file).read_text(), re.MULTILINE)
    assert found is not None
    return int(found[1]) * 1024 / 1e9


def _serve(prepare: Callable[[], Work], pipe: Connection) -> None:
    work = prepare()
    pipe.send(None)
    while pipe.recv():
        started = time.perf_counter()
        answer = work()
        seconds = time.perf_counter() - started
        largest_child = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
        pipe.send((seconds, max(memory_gb(), largest_child), answer))


def compare(
    contenders: Mapping[str, Callable[[], Work]], rounds: int = 5, warm_up: int = 1
) -> dict[str, Timing]:
    """Each contender prepares its work untimed. They then take turns, one running at a time."""
    context, pipes, processes = multiprocessing.get_context("spawn"), {}, []
    try:
        for name, prepare in contenders.items():
            pipes[name], theirs = context.Pipe()
            processes.append(context.Process(target=_serve, args=(prepare, theirs)))
            processes[-1].start()
            theirs.close()
        for pipe in pipes.values():
            pipe.recv()
        runs: dict[str, list[tuple[float, float, object]]] = {name: [] for name in pipes}
        for _ in range(warm_up + rounds):
            for name, pipe in pipes.items():
                pipe.send(True)
                runs[name].append(pipe.recv())
        for pipe in pipes.values():
            pipe.send(False)
    finally:
        for process in processes:
            process.join(10)
            process.kill()
    timings = {
        name: Timing(statistics.median(run[0] for run in done[warm_up:]), *done[-1][1:])
        for name, done in runs.items()
    }
    for name, timing in timings.items():
        print(f"  {name:<46}{timing.seconds:>9.3f} s {timing.peak_gb:>6.2f} GB", flush=True)
    return timings


def command(*words: object, **environment: str) -> Work:
    """Runs Python with these arguments. OUT in one of them is a folder that starts empty."""

    def work() -> None:
        with tempfile.TemporaryDirectory() as output:
            arguments = [str(word).replace("OUT", output) for word in words]
            subprocess.run(
                [sys.executable, *arguments],
                env=os.environ | environment,
                check=True,
                stdout=subprocess.DEVNULL,
            )

    return work


def report_ratio(what: str, slower: Timing, faster: Timing) -> None:
    memory = faster.peak_gb / slower.peak_gb
    print(f"  => {what}: {slower.seconds / faster.seconds:.2f}x, in {memory:.2f} of the memory")
