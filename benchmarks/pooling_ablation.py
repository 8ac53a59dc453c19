"""What each part of the pretrained method adds.

python -m benchmarks.pooling_ablation BENCHMARK_FOLDER
"""

import argparse

from benchmarks.paired import print_comparison

POOLING, SOURCES = "MODEL.ROI_HEADS.POOLING", "SUPERVISION.SOURCES"
WHOLE_IMAGE = ["INPUT.VIEW", "image", "INPUT.MIN_SIZE_TEST", 448, "INPUT.MAX_SIZE_TEST", 840]
VARIANTS: dict[str, list[object]] = {
    "The method": [],
    "3x3 pooling in the region's window": [POOLING, "grid"],
    "Centre pooling, no training": [POOLING, "centre"],
    "Mask learned from class labels alone": [SOURCES, ""],
    "Mask learned from masks alone": ["MODEL.ROI_HEADS.ALL_LOSSES_TRAIN_MASK", False],
    **{
        f"The method + {source}": [SOURCES, f"pooling_mask,{source}"]
        for source in ("attributes", "hierarchy", "box", "parts")
    },
    "The paper's 3x3 pooling, whole image at 448 px": [POOLING, "grid", *WHOLE_IMAGE],
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark")
    print_comparison("configs/pretrained/dinov2_S.yaml", parser.parse_args().benchmark, VARIANTS)
