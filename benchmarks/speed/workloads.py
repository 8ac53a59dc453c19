"""Benchmark folders to time things on."""

from pathlib import Path

from adefs_d2.benchmark.build import BuildOptions, build_benchmark
from adefs_d2.scenes import generate_scenes
from adefs_d2.sources import SourceOptions
from benchmarks.speed.harness import samples


def ade_sample(scratch: Path) -> Path:
    """The 2016 sample with the paper's classes."""
    folder = scratch / "ade"
    if not folder.exists():
        options = BuildOptions(source=SourceOptions(paper_files=samples() / "ade-fewshot-authors"))
        build_benchmark(samples() / "ADE20K_2016_07_26", folder, options)
    return folder


def generated_scenes(scratch: Path) -> Path:
    """Scenes of the size of a typical ADE20K photograph."""
    folder = scratch / "generated"
    if not folder.exists():
        generate_scenes(scratch / "scenes", images=64, size=(480, 640))
        build_benchmark(scratch / "scenes", folder, BuildOptions(base_min=5, novel_min=3))
    return folder
