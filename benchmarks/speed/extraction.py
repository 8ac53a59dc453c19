"""Novel features by windows against whole-image inference, on the published novel boxes."""

import json
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import torch
from detectron2.structures import Boxes, Instances

from adefs_d2.benchmark.regions import draw_crop_box
from adefs_d2.config import load_config
from adefs_d2.data.framing import Framing
from adefs_d2.data.views import corners
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.trunks.paper_resnet import PaperResNet
from adefs_d2.modeling.trunks.windowed import WindowedResNet
from benchmarks.speed.harness import Work, compare, report_ratio, samples
from benchmarks.speed.stock import StockModel

IMAGES, PAPER = 64, "configs/paper/baseline_R18.yaml"


def _inputs() -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Noise images of the published sizes, padded, with crop boxes around the published boxes."""
    novel, paths, sizes = (
        json.loads((samples() / "ade-fewshot-authors" / f"{name}.json").read_text())
        for name in ("novel_set", "img_path", "img_path2size")
    )
    boxes, rng, inputs = defaultdict(list), np.random.default_rng(0), []
    framing = Framing.from_config(load_config(PAPER), training=False)
    for item in novel:
        left, right, top, bottom = item["box"]
        boxes[item["img"]].append((left, top, right - left + 1, bottom - top + 1))
    for image in rng.choice(sorted(boxes), IMAGES, replace=False):
        height, width = sizes[paths[image]]
        rows, columns = framing.resized_shape(height, width, 800)
        crops = corners(
            torch.tensor([draw_crop_box(box, height, width, rng) for box in boxes[image]])
        )
        pixels = rng.integers(
            256, size=(-(-rows // 8) * 8, -(-columns // 8) * 8, 3), dtype=np.uint8
        )
        inputs.append((torch.from_numpy(pixels).permute(2, 0, 1), crops * rows / height))
    return inputs


def _stock_model() -> StockModel:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    model = StockModel(189)
    for _ in range(30):  # gives batch norm statistics that keep the features near unit size
        model.backbone((torch.randint(256, (2, 3, 64, 64)) - model.mean) / model.std)
    return model.eval()


def _whole_images() -> Work:
    model = _stock_model()
    inputs = [
        {"image": image.contiguous(), "proposals": Instances((0, 0), proposal_boxes=Boxes(boxes))}
        for image, boxes in _inputs()
    ]
    return lambda: torch.cat([model.features([item])[1] for item in inputs]).numpy()


def _windows() -> Work:
    trunk = PaperResNet(load_config(PAPER))
    weights = _stock_model().backbone.state_dict().values()
    trunk.layers.load_state_dict(dict(zip(trunk.layers.state_dict(), weights, strict=True)))
    windowed, inputs = WindowedResNet(trunk.to(memory_format=torch.channels_last), 3), _inputs()

    def features(image: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
        rois = torch.nn.functional.pad(boxes, (1, 0))
        return Features(windowed(image[None], boxes), 8, rois, trunk).pool(3).flatten(1)

    return lambda: torch.cat([features(*item) for item in inputs]).numpy()


def run(scratch: Path) -> None:
    contenders = {f"whole images ({IMAGES})": partial(_whole_images), "windows": partial(_windows)}
    whole, windows = compare(contenders, rounds=1, warm_up=0).values()
    report_ratio("extraction", whole, windows)
    difference = np.abs(np.subtract(whole.answer, windows.answer)).max()
    print(f"  => the features differ by at most {difference:.1e}")
