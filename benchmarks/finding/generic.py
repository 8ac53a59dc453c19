"""Makes `generic_cells.safetensors`: what each preset's trunk sees in everyday photos."""

import safetensors.torch
import torch
from torch import Tensor

from adefs_d2.common.files import write_bytes
from adefs_d2.modeling.finding.exemplars import cluster_means
from adefs_d2.modeling.finding.presets import GENERIC_CELLS
from adefs_d2.modeling.finding.segmenter import cell_centres
from benchmarks.finding.episodes import Development

PHOTOS, CLUSTERS = 60, 512


def write_generic_cells(coco: Development) -> None:
    """From COCO's development photos, without any cell inside a box of the 20 novel classes."""
    cells = torch.cat([_cells(coco, number) for number in range(PHOTOS)])
    stored = safetensors.torch.load_file(GENERIC_CELLS) if GENERIC_CELLS.exists() else {}
    stored[coco.preset.trunk] = cluster_means(cells, CLUSTERS).half()
    write_bytes(GENERIC_CELLS, safetensors.torch.save(stored))


def _cells(coco: Development, number: int) -> Tensor:
    photo = coco.photos[number]
    tile = coco.tile(photo)
    boxes, centres = tile.in_tile(coco.unseen_boxes(photo)), cell_centres(*tile.grid)[:, None]
    inside = ((centres > boxes[:, :2]) & (centres < boxes[:, 2:])).all(dim=2).any(dim=1)
    return tile.cells.flatten(0, 1)[~inside][::2]
