"""Both networks' work on a photo or tile. It is most of the time, and the same for any classes."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from adefs_d2.common.images import Window
from adefs_d2.data.views import resize
from adefs_d2.modeling.finding.photo import Photo
from adefs_d2.modeling.finding.segmenter import SIZE_MULTIPLE, Encoding, Segmenter
from adefs_d2.modeling.finding.tiling import VIEW_SIDE
from adefs_d2.modeling.frozen import widen_except
from adefs_d2.modeling.trunks import Trunk

# From RGB in 0 to 255 to brightness, red against green, and green against blue.
OPPONENT_COLOURS = torch.tensor([[1 / 3, 1 / 3, 1 / 3], [2, -2, 0], [0, 2, -2]]) / 255


@dataclass
class Tile:
    """A photo, or a window of it, as the two networks see it."""

    window: Window
    photo_size: tuple[int, int]  # height and width
    cells: Tensor  # (rows, columns, D): the trunk's features, on the CPU
    colours: Tensor  # (rows, columns, 3)
    encoding: Encoding

    @property
    def grid(self) -> tuple[int, int]:
        return self.cells.shape[0], self.cells.shape[1]

    def in_photo(self, boxes: Tensor) -> Tensor:
        """From corners as shares of the tile to the photo's pixels."""
        origin, sides = self._frame()
        return origin + boxes * sides

    def in_tile(self, boxes: Tensor) -> Tensor:
        """The inverse of `in_photo`."""
        origin, sides = self._frame()
        return (boxes - origin) / sides

    def _frame(self) -> tuple[Tensor, Tensor]:
        x0, y0, x1, y1 = self.window
        return torch.tensor([x0, y0] * 2), torch.tensor([x1 - x0, y1 - y0] * 2)


class Encoders(nn.Module):
    """The trunk says what is where, and the segmenter where things end.

    Args:
        trunk: takes any size. None if only outlines are needed.
    """

    def __init__(self, trunk: Trunk | None, segmenter: Segmenter) -> None:
        super().__init__()
        self.trunk, self.segmenter = trunk, segmenter

    def placed_on(self, device: torch.device) -> Self:
        """Ready for use, whatever precision its weights came in."""
        widen_except(self, ["trunk.network.", "sam.vision_encoder."])
        return self.to(device)

    def forward(self, photo: Photo, window: Window, side: float = VIEW_SIDE) -> Tile:
        """Encode a window of the photo, resampled to about `side` squared pixels."""
        pixels = photo.part(window, side)
        encoding = self.encoding(pixels, side)
        cells = self.cells(pixels, side) if self.trunk else encoding.coarse[:, :, :0].cpu()
        grid = cells.shape[0], cells.shape[1]
        colours = F.adaptive_avg_pool2d(_fitted(pixels, side, 1).float(), grid)
        colours = colours.permute(1, 2, 0) @ OPPONENT_COLOURS.T
        return Tile(window, photo.size, cells, colours, encoding)

    def encoding(self, pixels: Tensor, side: float) -> Encoding:
        image = _fitted(pixels, side, SIZE_MULTIPLE)
        return self.segmenter.encode(image.to(next(self.parameters()).device).float())

    def cells(self, pixels: Tensor, side: float) -> Tensor:
        assert self.trunk is not None
        image = _fitted(pixels, side, self.trunk.stride).to(next(self.parameters()).device)
        return self.trunk(image[None].float())["map"][0].permute(1, 2, 0).cpu()


def _fitted(image: Tensor, side: float, multiple: int) -> Tensor:
    height, width = image.shape[1:]
    scale = side / (height * width) ** 0.5
    return resize(image, *(max(round(n * scale / multiple), 1) * multiple for n in (height, width)))
