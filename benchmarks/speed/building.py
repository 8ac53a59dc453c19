"""The builder against only decoding the label PNGs that it reads."""

import tempfile
from functools import partial
from pathlib import Path

from PIL import Image

from adefs_d2.benchmark.build import BuildOptions, build_benchmark
from adefs_d2.sources import SourceOptions
from benchmarks.speed.harness import Work, compare, samples

COPIES = 8  # so that loading the index of all 22,210 images does not outweigh the sample


def _decoding(source: Path, patterns: list[str]) -> Work:
    paths = [path for pattern in patterns for path in source.rglob(pattern)]
    return lambda: sum(Image.open(path).load() is not None for path in paths)


def _building(source: Path, workers: int) -> Work:
    published = SourceOptions(paper_files=samples() / "ade-fewshot-authors")

    def work() -> None:
        with tempfile.TemporaryDirectory() as output:
            build_benchmark(
                source, Path(output, "b"), BuildOptions(workers=workers, source=published)
            )

    return work


def run(scratch: Path) -> None:
    original, source = samples() / "ADE20K_2016_07_26", scratch / "repeated"
    for copy in range(COPIES):
        for path in (original / "images").rglob("ADE_*.*"):
            link = source / "images" / f"copy{copy}" / path.relative_to(original / "images")
            link = link.with_name(path.name.replace("_0", f"_{copy}", 1))
            link.parent.mkdir(parents=True, exist_ok=True)
            if path.suffix == ".jpg":  # identical files would be one image
                link.write_bytes(path.read_bytes() + bytes([copy]))
            else:
                link.symlink_to(path)
    (source / "index_ade20k.mat").symlink_to(original / "index_ade20k.mat")
    for name, folder in (("the sample", original), (f"the sample {COPIES} times over", source)):
        print(f" {name}")
        decode, with_parts, one, two = compare(
            {
                "decode _seg.png": partial(_decoding, folder, ["*_seg.png"]),
                "decode _seg.png and _parts_1.png": partial(
                    _decoding, folder, ["*_seg.png", "*_parts_1.png"]
                ),
                "build, 1 worker": partial(_building, folder, 1),
                "build, 2 workers": partial(_building, folder, 2),
            },
            rounds=3,
        ).values()
        print(
            f"  => build costs {one.seconds / with_parts.seconds:.2f}x decoding the same PNGs "
            f"({one.seconds / decode.seconds:.2f}x _seg.png alone); "
            f"2 workers are {one.seconds / two.seconds:.2f}x as fast"
        )
