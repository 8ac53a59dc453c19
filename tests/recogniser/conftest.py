import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from adefs_d2 import Recogniser

TINY = Path(__file__).parents[1] / "tiny.yaml"
COLOURS = {"red": (220, 40, 40), "green": (40, 200, 60), "blue": (40, 60, 220)}
SIZES = [(80, 60), (45, 60), (80, 22), (60, 40)]
VIT = {"BACKBONE": {"NAME": "TimmTrunk"}, "TIMM": {"NAME": "test_vit", "PRETRAINED": False}}
WINDOWS = {"VIEW": "region", "REGION": {"SIZE": 32, "MIN_WINDOW": 16}}
MODELS = {
    "image": {},
    "image_vit": {"MODEL": VIT, "INPUT": {"ENLARGE": False}},
    "region": {"INPUT": WINDOWS, "MODEL": {"ROI_HEADS": {"POOLING": "centre"}}},
    "region_box": {"INPUT": WINDOWS, "MODEL": {"ROI_HEADS": {"POOLING": "box"}}},
    "region_vit": {"INPUT": WINDOWS, "MODEL": VIT | {"ROI_HEADS": {"POOLING": "mask"}}},
    "episodic": {
        "INPUT": {"VIEW": "region", "REGION": {"SIZE": 36}},
        "MODEL": {"ROI_HEADS": {"NAME": "EpisodicROIHeads"}},
    },
}


@pytest.fixture(scope="session")
def paint():
    """Makes an off-centre patch of a colour on noise."""

    def make(colour, seed=0, size=(60, 80)):
        pixels = np.random.default_rng(seed).integers(90, 150, (*size, 3), dtype=np.uint8)
        pixels[size[0] // 8 : size[0] * 3 // 4, size[1] // 4 : -size[1] // 8] = COLOURS[colour]
        return Image.fromarray(pixels)

    return make


@pytest.fixture(scope="session")
def write_classes(paint):
    def write(folder, seed=0, **counts):
        for colour, count in counts.items():
            (folder / colour).mkdir(parents=True, exist_ok=True)
            for n in range(seed, seed + count):
                # Another size for each, or they would be near copies.
                image = paint(colour, n).crop((0, 0, *SIZES[n % len(SIZES)]))
                image.save(folder / colour / f"{n}.png")
        return folder

    return write


@pytest.fixture(scope="session")
def examples(write_classes, tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("examples"), red=4, green=2, blue=1)


@pytest.fixture(scope="session")
def configs(tmp_path_factory):
    """Tiny untrained models, which still tell colours apart."""
    folder = tmp_path_factory.mktemp("configs")
    for name, settings in MODELS.items():
        base = {"_BASE_": str(TINY), "FEWSHOT": {"ALLOW_UNTRAINED": True}}
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(base | settings))
    return {name: folder / f"{name}.yaml" for name in MODELS}


@pytest.fixture(scope="session")
def recogniser(examples, configs):
    """Do not change it."""
    return Recogniser.teach(examples, config=configs["region"])


@pytest.fixture(scope="session")
def recogniser_file(recogniser, tmp_path_factory):
    path = tmp_path_factory.mktemp("recogniser") / "colours.safetensors"
    recogniser.save(path)
    return path


@pytest.fixture
def coco_file(paint, tmp_path):
    """Three images, each with a red patch on the left and a blue one on the right."""
    content = {"images": [], "annotations": []}
    content["categories"] = [{"id": 7, "name": "red"}, {"id": 3, "name": "blue"}]
    for n in range(3):
        halves = [np.array(paint(colour, n)) for colour in ("red", "blue")]
        Image.fromarray(np.hstack(halves)).save(tmp_path / f"{n}.png")
        content["images"].append({"id": n, "file_name": f"{n}.png", "height": 60, "width": 160})
        for place, (category, x, crowd) in enumerate([(7, 20, 0), (3, 100, 0), (3, 0, 1)]):
            box = {"bbox": [x, 7, 50, 38], "category_id": category, "iscrowd": crowd}
            content["annotations"].append({"id": 10 * n + place, "image_id": n, **box})
    (tmp_path / "boxes.json").write_text(json.dumps(content))
    return tmp_path / "boxes.json"


@pytest.fixture
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def teach(adefs, configs):
    return lambda *arguments: adefs("teach", *arguments, "--config-file", configs["region"])


@pytest.fixture
def show(adefs):
    return lambda path: json.loads(adefs("show", path, "--json")[1])
