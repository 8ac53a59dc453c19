"""Checks adefs on this machine's GPU, and writes one short report. It downloads nothing.

python -m benchmarks.gpu_check [--output FILE]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import detectron2
import torch

from adefs_d2 import __version__
from adefs_d2.common.files import write_bytes

LAST_LINES = 20


def run_check(title: str, arguments: list[str], limit: int) -> tuple[bool, str]:
    """Whether the Python command passed within `limit` seconds, and its section of the report."""
    print(f"{title} (at most {limit} s)", flush=True)
    started = time.perf_counter()
    finished = subprocess.run(
        ["timeout", "--kill-after=5", str(limit), sys.executable, *arguments],
        env=os.environ | {"ADEFS_TEST_GPU": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    verdict = {0: "passed", 124: "RAN OUT OF TIME"}.get(finished.returncode, "FAILED")
    lines = finished.stdout.replace(str(Path.home()), "~").splitlines()[-LAST_LINES:]
    output = "\n".join(f"    {line[:160]}" for line in lines)
    return (
        verdict == "passed",
        f"## {title}: {verdict}, {time.perf_counter() - started:.0f} s\n\n{output}\n",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("output/gpu-check.md"))
    output = parser.parse_args().output
    sections = [
        f"# GPU check of adefs {__version__}\n\ntorch {torch.__version__} for CUDA "
        f"{torch.version.cuda}, Detectron2 {detectron2.__version__}, {os.cpu_count()} CPU cores.\n"
    ]
    results = [(False, "torch finds no GPU that it can use, so nothing ran.\n")]
    if torch.cuda.is_available():
        sections.append(f"{torch.cuda.get_device_name()}, {torch.cuda.device_count()} in all.\n")
        with tempfile.TemporaryDirectory() as scratch:
            results = [  # the limits add up to less than ten minutes
                run_check("CUDA tests", ["-m", "pytest", "-q", "--tb=line", "tests/gpu"], 200),
                run_check("Demo", ["-m", "adefs_d2", "demo", "--output", scratch], 110),
                run_check("Step against stock Detectron2", ["-m", "benchmarks.speed", "gpu"], 260),
            ]
    report = "\n".join(sections + [section for _, section in results])
    write_bytes(output, report.encode())
    print(f"\n{report}\nWrote {output}")
    sys.exit(0 if all(passed for passed, _ in results) else 1)


if __name__ == "__main__":
    main()
