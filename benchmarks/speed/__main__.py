"""python -m benchmarks.speed [STEP ...]"""

import argparse
import importlib
import os
import platform
import tempfile
from pathlib import Path

STEPS = {
    "build": "building.run",
    "step": "training.run_step",
    "gpu": "training.run_gpu",
    "fast": "training.run_fast",
    "loader": "training.run_loader",
    "extraction": "extraction.run",
    "classifiers": "classifiers.run_classifiers",
    "episodes": "classifiers.run_episodes",
    "predict": "recognising.run_predict",
    "find": "recognising.run_find",
    "memory": "recognising.run_memory",
    "pretrained": "pretrained.run",
    "commands": "commands.run",
    "scale": "scale.run",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", choices=STEPS, help=", ".join(STEPS))
    steps = parser.parse_args().steps or STEPS
    print(f"{platform.machine()}, {os.cpu_count()} cores. Median seconds, and peak memory.")
    with tempfile.TemporaryDirectory() as scratch:
        for step in steps:
            print(f"\n{step}", flush=True)
            module, function = STEPS[step].split(".")
            try:
                getattr(importlib.import_module(f"benchmarks.speed.{module}"), function)(
                    Path(scratch)
                )
            except FileNotFoundError as error:
                print(f"  not measured: {error}")


if __name__ == "__main__":
    main()
