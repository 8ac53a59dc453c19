"""The classes and scenes: what they are called, how they relate and how often they occur."""

from dataclasses import dataclass

QUOTA_IMAGES = 400

# Shape -> (family, kind).
LINEAGE = {
    "ball": ("round", "curved"),
    "dome": ("round", "curved"),
    "box": ("angular", "straight-edged"),
    "cross": ("angular", "straight-edged"),
    "cone": ("pointed", "straight-edged"),
    "star": ("pointed", "straight-edged"),
}
PART_PHRASES = {
    "wheel": "wheels",
    "leg": "legs",
    "handle": "a handle",
    "window": "a window",
    "antenna": "an antenna",
}
# ADE20K's own names, by which stuff is recognised, each with its RGB colour.
STUFF_COLOURS = {
    "sky": (160, 204, 240),
    "wall": (218, 192, 172),
    "floor, flooring": (172, 128, 92),
    "grass": (124, 176, 104),
    "road, route": (122, 124, 134),
    "water": (78, 150, 190),
    "sand": (230, 208, 156),
    "ceiling": (238, 234, 226),
}
# Bands of stuff from the top down, each with where it starts as a share of the height.
SCENES = {
    "beach": (("sky", 0.0), ("water", 0.22), ("sand", 0.42)),
    "lakeside": (("sky", 0.0), ("grass", 0.26), ("water", 0.62)),
    "meadow": (("sky", 0.0), ("grass", 0.36)),
    "playroom": (("ceiling", 0.0), ("wall", 0.12), ("floor, flooring", 0.42)),
    "street": (("sky", 0.0), ("wall", 0.2), ("road, route", 0.42)),
}


@dataclass(frozen=True)
class Toy:
    """An object class; `quota` is its number of regions in `QUOTA_IMAGES` images."""

    texture: str
    shape: str
    parts: tuple[str, ...]
    quota: int
    favourite_scene: str

    @property
    def name(self) -> str:
        parts = " and ".join(PART_PHRASES[part] for part in self.parts)
        return f"{self.texture} {self.shape} with {parts}"

    @property
    def attributes(self) -> list[str]:
        parts = [f"has {PART_PHRASES[part]}" for part in self.parts]
        return [*LINEAGE[self.shape], f"{self.shape}-shaped", self.texture, *parts]

    @property
    def hypernyms(self) -> list[str]:
        """Ten concepts, from the class itself up to `entity`."""
        family, kind = LINEAGE[self.shape]
        surface = "unpatterned" if self.texture == "plain" else "patterned"
        finishes = [f"{self.texture} {self.shape}", f"{surface} {self.shape}"]
        roots = ["whole, unit", "object, physical object", "physical entity", "entity"]
        return [self.name, *finishes, self.shape, f"{family} toy", f"{kind} toy", *roots]


# Texture, shape and parts. Rare classes only recombine what the frequent ones show.
_FREQUENT = """striped box wheel, dotted ball leg, plain cone window, checked dome handle,
    plain star antenna, dotted cross wheel, striped ball handle antenna, checked box leg window,
    striped cone leg, dotted star handle, plain dome wheel antenna, checked cross antenna,
    striped box handle window, dotted ball wheel window"""
_RARE = """checked ball wheel, plain box handle, dotted cone antenna, striped dome leg,
    striped star wheel, plain cross leg, dotted box antenna, plain ball window antenna,
    checked cone wheel, dotted dome window, checked star leg, striped cross handle,
    plain box wheel window, striped ball leg window, striped cone handle antenna,
    checked dome leg antenna, plain star handle window, dotted cross leg handle"""
_VERY_RARE = """checked ball handle, dotted cone wheel handle, striped dome antenna,
    plain cross window"""
_QUOTAS = (
    *(160, 136, 118, 106, 97, 90, 85, 81, 78, 75, 72, 70, 68, 66),
    *(40, 38, 36, 34, 32, 30, 28, 27, 26, 25, 24, 23, 22, 21, 20, 19, 18, 16),
    *(7, 5, 4, 2),
)
_RECIPES = [row.split() for row in f"{_FREQUENT},{_RARE},{_VERY_RARE}".split(",")]
TOYS = tuple(
    Toy(texture, shape, tuple(parts), quota, list(SCENES)[rank % len(SCENES)])
    for rank, ((texture, shape, *parts), quota) in enumerate(zip(_RECIPES, _QUOTAS, strict=True))
)

# Spread out so that, as in ADE20K, ids have gaps and need the red channel too.
_NAMES = sorted([*STUFF_COLOURS, *PART_PHRASES, *(toy.name for toy in TOYS)])
CLASS_IDS = {name: 8 * rank for rank, name in enumerate(_NAMES, start=1)}
