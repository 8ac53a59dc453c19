"""Draw one toy. Outlines are signed distances (negative inside), which anti-alias for free."""

import colorsys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from adefs_d2.scenes.catalogue import Toy

# x runs right and y down; a toy with all its parts fits within about 1 of the origin.
Field = Callable[[np.ndarray, np.ndarray], np.ndarray]
HALF_TILE = 1.04
MAX_TILT = np.radians(12)


def _rod(x: np.ndarray, y: np.ndarray, tip_x: float, tip_y: float) -> np.ndarray:
    """Distance to the segment from the origin to the tip."""
    along = np.clip((x * tip_x + y * tip_y) / (tip_x**2 + tip_y**2), 0, 1)
    return np.hypot(x - along * tip_x, y - along * tip_y)


def _box(x: np.ndarray, y: np.ndarray, half_width: float, half_height: float) -> np.ndarray:
    return np.maximum(abs(x) - half_width, abs(y) - half_height)


def _star(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    from_point = abs((np.arctan2(x, -y) + np.pi / 5) % (2 * np.pi / 5) - np.pi / 5)
    return np.hypot(x, y) * np.sin(from_point + 0.47) - 0.37


SHAPES: dict[str, Field] = {
    "ball": lambda x, y: np.hypot(x, y) - 0.65,
    "dome": lambda x, y: np.maximum(np.hypot(x, 0.82 * (y - 0.46)) - 0.78, y - 0.46),
    "box": lambda x, y: _box(x, y, 0.6, 0.56),
    "cross": lambda x, y: np.minimum(_box(x, y, 0.7, 0.28), _box(x, y, 0.28, 0.66)),
    "cone": lambda x, y: np.maximum(0.87 * abs(x) - 0.49 * y - 0.38, y - 0.56),
    "star": _star,
}
TEXTURES: dict[str, Field] = {
    "plain": lambda x, y: np.ones_like(x),
    "striped": lambda x, y: abs(y % 0.36 - 0.18) - 0.09,
    "dotted": lambda x, y: np.hypot(x % 0.38 - 0.19, y % 0.38 - 0.19) - 0.105,
    "checked": lambda x, y: np.sin(11 * x) * np.sin(11 * y) / 7,
}
PARTS: dict[str, Field] = {
    "wheel": lambda x, y: np.hypot(abs(x) - 0.38, y - 0.62) - 0.25,
    "leg": lambda x, y: np.minimum(
        _rod(abs(x) - 0.14, y, 0.12, 0.86) - 0.075, _rod(abs(x) - 0.26, y - 0.86, 0.17, 0) - 0.08
    ),
    "handle": lambda x, y: abs(np.hypot(x - 0.58, y + 0.02) - 0.33) - 0.075,
    "window": lambda x, y: _box(x, y - 0.02, 0.25, 0.25),
    "antenna": lambda x, y: np.minimum(
        _rod(x, y, -0.36, -0.76) - 0.065, np.hypot(x + 0.36, y + 0.76) - 0.16
    ),
}
# Parts drawn over the body, each with the width of the rim around its bright centre.
FRONT_RIMS = {"wheel": 0.15, "window": 0.08}


@dataclass(frozen=True)
class Sprite:
    """A square tile. `colour` is already multiplied by `alpha`; `mask` is 4-connected."""

    colour: np.ndarray
    alpha: np.ndarray
    mask: np.ndarray
    part_masks: dict[str, np.ndarray]


def draw_toy(toy: Toy, side: int, rng: np.random.Generator) -> Sprite:
    """Colours, tilt and the pattern's phase are random, so none of them tells the class."""
    pixel = 2 * HALF_TILE / side
    across = ((np.arange(side, dtype=np.float32) + 0.5) * pixel - HALF_TILE)[None, :]
    down = across.T
    tilt = rng.uniform(-MAX_TILT, MAX_TILT)
    cos, sin = float(np.cos(tilt)), float(np.sin(tilt))
    x, y = cos * across + sin * down, cos * down - sin * across

    def coverage(distance: np.ndarray) -> np.ndarray:
        return np.clip(0.5 - distance / pixel, 0, 1)[..., None]

    def paint(saturation: tuple[float, float], value: tuple[float, float]) -> np.ndarray:
        rgb = colorsys.hsv_to_rgb(rng.random(), rng.uniform(*saturation), rng.uniform(*value))
        return 255 * np.array(rgb, np.float32)

    deep, pale = paint((0.6, 0.9), (0.5, 0.8)), paint((0.1, 0.4), (0.95, 1))
    trim = paint((0.3, 0.8), (0.2, 0.42))
    ground, ink = (deep, pale) if rng.random() < 0.6 else (pale, deep)
    pattern = TEXTURES[toy.texture](x + rng.random(), y + rng.random())
    body = SHAPES[toy.shape](x, y)
    skin = ground + (ink - ground) * coverage(pattern)
    skin = trim + (skin - trim) * (0.3 + 0.7 * coverage(body + 0.05))

    layers = [(part, PARTS[part](x, y), trim) for part in toy.parts if part not in FRONT_RIMS]
    layers.append(("body", body, skin))
    for part in toy.parts:
        if part in FRONT_RIMS:
            outline = PARTS[part](x, y)
            fill = trim + (245 - trim) * coverage(outline + FRONT_RIMS[part])
            layers.append((part, outline, fill))

    colour, alpha = np.zeros((side, side, 3), np.float32), np.zeros((side, side, 1), np.float32)
    top_layer = np.full((side, side), -1)
    for depth, (_, outline, fill) in enumerate(layers):
        cover = coverage(outline)
        colour += (fill - colour) * cover
        alpha += (1 - alpha) * cover
        top_layer[outline < 0] = depth
    colour *= (1 - 0.16 * across - 0.1 * down)[..., None]

    # A thin tip can break off at this resolution, and would count as another region.
    pieces, _ = ndimage.label(top_layer >= 0)
    mask = pieces == pieces[side // 2, side // 2]
    part_masks = {
        name: mask & (top_layer == depth)
        for depth, (name, _, _) in enumerate(layers)
        if name != "body"
    }
    return Sprite(colour, alpha, mask, part_masks)
