"""Stand-ins for the two networks, which know only colours, and scenes of coloured discs."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image, ImageDraw
from scipy import ndimage
from torch import nn
from torch.nn import functional as F

from adefs_d2 import Recogniser
from adefs_d2.modeling.finding.encoders import Encoders
from adefs_d2.modeling.finding.segmenter import Encoding, Masks

COLOURS = {"red": (220, 40, 40), "green": (40, 200, 60), "blue": (40, 60, 220)}
COLOURS |= {"yellow": (240, 230, 40)}
PALETTE = torch.tensor([*COLOURS.values(), (125, 125, 125)]).float()
RADIUS, MARGIN = 20, 4  # the user draws boxes this many pixels too large


class ColourTrunk(nn.Module):
    """Cells are alike if their colours are."""

    stride = 14

    def __init__(self):
        super().__init__()
        waves = torch.randn(192, 3, 1, 1, generator=torch.Generator().manual_seed(0))
        self.waves = nn.Parameter(waves / 50)

    def forward(self, images):
        phases = F.conv2d(images[:, :, ::7, ::7], self.waves)
        return {"map": 2 * F.avg_pool2d(torch.cat([phases.sin(), phases.cos()], dim=1), 2)}


class FloodFill(nn.Module):
    """A mask is the connected patch of the prompt's colour."""

    def __init__(self):
        super().__init__()
        self.tolerance = nn.Parameter(torch.tensor(70.0))

    def encode(self, image):
        colours = F.avg_pool2d(image, 4).permute(1, 2, 0)
        return Encoding(colours[::4, ::4], colours[::2, ::2], colours)

    def at_points(self, encoding, points):
        masks = self._filled(encoding.fine, points)
        return Masks(masks.logits.repeat_interleave(3, dim=0), masks.quality.repeat_interleave(3))

    def in_boxes(self, encoding, boxes):
        return self._filled(encoding.fine, (boxes[:, :2] + boxes[:, 2:]) / 2)

    def _filled(self, colours, points):
        logits = []
        for column, row in (points * torch.tensor(colours.shape[1::-1])).long().tolist():
            # A prompt on an edge means one side of it, not the thin line of mixed colour.
            colour = PALETTE[(PALETTE - colours[row, column]).norm(dim=1).argmin()]
            alike = self.tolerance - (colours - colour).norm(dim=2)
            patches = torch.from_numpy(ndimage.label(alike.numpy() > 0)[0])
            own = patches[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2].max()
            logits.append(alike.where((patches == own) | (alike < 0), -70) / 8)
        return Masks(torch.stack(logits), torch.full((len(points),), 0.95))


@pytest.fixture(scope="module")
def stand_ins():
    def build(preset, *, download, with_trunk=True):
        return Encoders(ColourTrunk() if with_trunk else None, FloodFill()).requires_grad_(False)

    with pytest.MonkeyPatch.context() as patch:
        for module in ("recogniser.finder", "modeling.finding.proposals"):
            patch.setattr(f"adefs_d2.{module}.build_encoders", build)
        yield


@pytest.fixture(scope="session")
def paint_discs():
    """Makes a noisy grey photo with a disc for each (colour, x, y)."""

    def paint(discs, size=(320, 240), radius=RADIUS, seed=0):
        noise = np.random.default_rng(seed).integers(115, 135, (*size[::-1], 3), dtype=np.uint8)
        image = Image.fromarray(noise)
        for colour, x, y in discs:
            box = x - radius, y - radius, x + radius - 1, y + radius - 1
            ImageDraw.Draw(image).ellipse(box, fill=COLOURS[colour])
        return image

    return paint


@pytest.fixture(scope="session")
def write_scenes(paint_discs):
    """Writes photos and their COCO file. Only the first `boxed` discs of each are labelled."""

    def write(folder, scenes, boxed=None, margin=MARGIN, radius=RADIUS, size=(320, 240)):
        folder.mkdir(parents=True, exist_ok=True)
        ids, images, boxes = {name: n + 1 for n, name in enumerate(reversed(COLOURS))}, [], []
        for number, discs in enumerate(scenes):
            paint_discs(discs, size, radius, number).save(folder / f"{number}.png")
            images.append({"id": 70 + number, "file_name": f"{number}.png"})
            images[-1] |= {"width": size[0], "height": size[1]}
            for colour, x, y in discs[:boxed]:
                half = radius + margin
                box = {"bbox": [x - half, y - half, 2 * half, 2 * half], "area": 4 * half**2}
                owner = {"image_id": 70 + number, "category_id": ids[colour], "iscrowd": 0}
                boxes.append({"id": len(boxes) + 1, **box, **owner})
        categories = [{"id": number, "name": name} for name, number in ids.items()]
        content = {"images": images, "annotations": boxes, "categories": categories}
        (folder / "labels.json").write_text(json.dumps(content))
        return folder / "labels.json"

    return write


@pytest.fixture(scope="session")
def teach_options(tmp_path_factory):
    """A tiny untrained model for the ROI heads, which still tells colours apart."""
    path = tmp_path_factory.mktemp("config") / "windows.yaml"
    settings = {
        "_BASE_": str(Path(__file__).parents[1] / "tiny.yaml"),
        "INPUT": {"VIEW": "region", "REGION": {"SIZE": 32, "MIN_WINDOW": 16}},
        "MODEL": {"ROI_HEADS": {"POOLING": "box"}},
        "FEWSHOT": {"ALLOW_UNTRAINED": True},
    }
    path.write_text(yaml.safe_dump(settings))
    return {"config": path, "preset": "default", "device": "cpu"}


@pytest.fixture(scope="module")
def finder_file(stand_ins, write_scenes, teach_options, tmp_path_factory):
    """Knows red and blue. Each example's photo also has discs that were left unboxed."""
    folder = tmp_path_factory.mktemp("taught")
    scenes = [
        [("red", 50 + 9 * n, 60), ("blue", 200, 70 + 5 * n), ("red", 90, 180), ("blue", 250, 190)]
        for n in range(3)
    ]
    labels = write_scenes(folder, scenes, boxed=2)
    Recogniser.teach(labels, **teach_options).save(folder / "discs.safetensors")
    return folder / "discs.safetensors"


@pytest.fixture
def photos(write_scenes, tmp_path):
    """Two red and a blue disc beside a green one; a blue one; and a green one alone."""
    first = [("red", 60, 50), ("red", 250, 180), ("blue", 150, 120), ("green", 60, 190)]
    return write_scenes(tmp_path / "photos", [first, [("blue", 99, 99)], [("green", 160, 99)]])
