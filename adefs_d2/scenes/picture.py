"""Compose one picture and its labels: bands of stuff, then toys that never touch."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage

from adefs_d2.scenes.catalogue import SCENES, STUFF_COLOURS, Toy
from adefs_d2.scenes.sprites import draw_toy

# A toy's tile, as a share of the side of a square with the picture's area.
TILE_SHARES = (0.26, 0.37)


@dataclass
class Labels:
    """A map of instance numbers (0 is unlabelled), and the class name of each from 1 up."""

    instances: np.ndarray
    names: list[str] = field(default_factory=list)

    def add(self, name: str, mask: np.ndarray, window: tuple[slice, ...] = ()) -> None:
        self.names.append(name)
        self.instances[window][mask] = len(self.names)


@dataclass(frozen=True)
class Picture:
    """A drawn scene with its label maps."""

    pixels: np.ndarray
    objects: Labels
    parts: Labels


def draw_picture(
    scene: str, toys: Sequence[Toy], size: tuple[int, int], rng: np.random.Generator
) -> Picture:
    """The toys in a scene of `size` (height, width)."""
    objects, parts = Labels(np.zeros(size, np.uint8)), Labels(np.zeros(size, np.uint8))
    canvas = _draw_stuff(scene, objects, rng)
    for toy, (top, left, side) in zip(toys, _place_tiles(len(toys), size, rng), strict=True):
        sprite = draw_toy(toy, side, rng)
        window = np.s_[top : top + side, left : left + side]
        offset = max(1, side // 20)
        shadow = np.pad(sprite.alpha, ((offset, 0), (offset, 0), (0, 0)))[:side, :side]
        shadow = ndimage.gaussian_filter(shadow, (side / 40, side / 40, 0), mode="constant")
        canvas[window] = canvas[window] * (1 - 0.25 * shadow) * (1 - sprite.alpha) + sprite.colour
        objects.add(toy.name, sprite.mask, window)
        for part, mask in sprite.part_masks.items():
            parts.add(part, mask, window)
    return Picture(canvas.clip(0, 255).astype(np.uint8), objects, parts)


def _draw_stuff(scene: str, objects: Labels, rng: np.random.Generator) -> np.ndarray:
    height, width = objects.instances.shape
    y = np.linspace(0, 1, height, dtype=np.float32)[:, None]
    x = np.linspace(0, 1, width, dtype=np.float32)[None, :]
    canvas = np.zeros((3, height, width), np.float32)
    lift, slope = rng.uniform(-0.04, 0.04), rng.uniform(-0.05, 0.05)
    for name, start in SCENES[scene]:
        swell = 0.025 if name in ("grass", "sand") else 0.0
        edge = start + lift + slope * (x - 0.5) + swell * np.sin(6 * x + rng.uniform(0, 7))
        depth = y - edge if start else y + np.zeros_like(x)
        cover = np.clip(depth * height + 0.5, 0, 1) if start else np.ones_like(depth)
        tint = (STUFF_COLOURS[name] + rng.uniform(-12, 12, 3)).astype(np.float32)
        shade = 1 + _relief(name, x + rng.random(), depth)
        canvas += (tint[:, None, None] * shade - canvas) * cover
        objects.add(name, cover > 0.5)
    # Light from the left tells left from right, which the patch-location task needs.
    return (canvas * (1.08 - 0.22 * x)).transpose(1, 2, 0).copy()


def _relief(stuff: str, x: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """The change in brightness at `depth` below the top of a band."""
    if stuff == "sky":
        return 0.35 * depth + 0.04 * np.sin(7 * x + 2 * np.sin(16 * depth))
    if stuff == "water":
        return 0.05 * np.sin(90 * depth + 2 * np.sin(18 * x)) - 0.2 * depth
    if stuff == "wall":
        return 0.03 * np.tanh(4 * np.sin(60 * x)) - 0.2 * depth
    if stuff == "floor, flooring":
        return 0.15 * depth - 0.1 * np.maximum(np.sin(36 * np.sqrt(abs(depth))) * 5 - 4, 0)
    return 0.025 * np.sin(14 * x + 3 * np.sin(22 * depth)) - 0.25 * depth


def _place_tiles(
    count: int, size: tuple[int, int], rng: np.random.Generator
) -> list[tuple[int, int, int]]:
    """(top, left, side) of squares at least a pixel apart, clear of the top of the picture."""
    height, width = size
    highest = height // 8
    sides = rng.uniform(*TILE_SHARES, count) * np.sqrt(height * width)
    sides = np.minimum(sides, min(height - highest, width))
    while True:
        tiles: list[tuple[int, int, int]] = []
        for side in map(round, sides):
            tops = rng.integers(highest, height - side + 1, 64)
            lefts = rng.integers(0, width - side + 1, 64)
            free = np.ones(64, bool)
            for top, left, other in tiles:
                clear_rows = (tops > top + other) | (tops + side < top)
                free &= clear_rows | (lefts > left + other) | (lefts + side < left)
            if not free.any():
                break
            tiles.append((int(tops[free][0]), int(lefts[free][0]), side))
        if len(tiles) == count:
            return tiles
        # Dropping a toy would break its class's quota, so shrink them all and start again.
        sides *= 0.99
