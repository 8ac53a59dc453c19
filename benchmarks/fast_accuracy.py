"""What the coarser stride and smaller images of configs/fast/R18.yaml cost in accuracy.

python -m benchmarks.fast_accuracy BENCHMARK_FOLDER

On generated scenes it trains the demo's network both ways. On real data it compares the features
of an ImageNet ResNet-18, frozen.
"""

import argparse

from adefs_d2.benchmark.folder import Benchmark
from benchmarks.paired import print_comparison


def sizes(short_side: int, enlarge: bool) -> list[object]:
    long_side = short_side * 1500 // 800
    return [
        *("INPUT.MIN_SIZE_TRAIN", short_side, "INPUT.MIN_SIZE_TEST", short_side),
        *("INPUT.MAX_SIZE_TRAIN", long_side, "INPUT.MAX_SIZE_TEST", long_side),
        *("INPUT.ENLARGE", enlarge),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark")
    folder = parser.parse_args().benchmark
    if Benchmark(folder).info.dataset == "generated":
        # The paper's resizing about doubles ADE20K's pixels; so does 176 for these scenes.
        config, strides = "configs/demo/scenes.yaml", "MODEL.RESNETS.STAGE_STRIDES"
        paper = [*sizes(176, enlarge=True), strides, "2,1,1,1"]
        fast = [*sizes(176, enlarge=False), strides, "1,2,2,1"]
    else:
        config = "configs/pretrained/resnet18_finetuned.yaml"
        frozen = ["MODEL.BACKBONE.FROZEN", True, "MODEL.BACKBONE.CACHE", False]
        paper = [*frozen, *sizes(800, enlarge=True), "MODEL.TIMM.STRIDE", 8]
        fast = frozen
    print_comparison(config, folder, {"Stride 8, enlarged": paper, "Stride 16, not enlarged": fast})


if __name__ == "__main__":
    main()
