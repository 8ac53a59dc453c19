"""Attention maps and Grad-CAM for the queries of one episode, for several models side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from detectron2.config import CfgNode
from PIL import Image, ImageDraw

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.common.errors import UserError
from adefs_d2.common.seeds import generator
from adefs_d2.config import with_settings
from adefs_d2.config.checks import is_am3, is_episodic
from adefs_d2.data.batch import Batch, collate
from adefs_d2.data.datasets import RegionDataset
from adefs_d2.data.mapper import MappedView, RegionMapper
from adefs_d2.data.samplers import Episodes
from adefs_d2.engine.weights import check_evaluable, load_model
from adefs_d2.fewshot.extraction import frozen
from adefs_d2.modeling import RegionClassifier
from adefs_d2.modeling.episodic_heads import EpisodicROIHeads
from adefs_d2.visualize.drawing import (
    INK,
    WHITE,
    Colour,
    Corners,
    Panel,
    font,
    shortened,
    with_heat,
)

TILE, GAP, GROUP_GAP, MARGIN, HEADER, CAPTION = 168, 4, 20, 16, 64, 30  # pixels
RIGHT, WRONG, GREY = (16, 122, 72), (196, 40, 40), (100, 108, 120)
WHOLE_TILE = (0, 0, TILE, TILE)
MAX_QUERIES = 100


@dataclass
class Explanation:
    """Rows are the episode's queries, class by class."""

    guesses: np.ndarray  # (Q,)
    attention: np.ndarray | None  # (Q, h, w): the self-guided spatial attention, if there is one
    grad_cam: np.ndarray  # (Q, h, w)


@dataclass
class _Columns:
    """Tiles under one title: for each query, a row of them and a caption."""

    title: str
    subtitle: str
    headings: list[str]
    rows: list[tuple[list[Image.Image], str, Colour]]

    @property
    def width(self) -> int:
        return len(self.headings) * (TILE + GAP) - GAP


def draw_attention(
    configs: Sequence[CfgNode],
    benchmark: Benchmark,
    *,
    split: str = "novel_test",
    ways: int | None = None,
    shots: int = 1,
    queries: int = 1,
    seed: int = 0,
) -> Image.Image:
    """Every config's model sees the same episode. `ways` defaults to that of the first."""
    for cfg in configs:
        if not is_episodic(cfg):
            raise UserError(
                f"{cfg.MODEL.WEIGHTS} was not trained on episodes. Train one of configs/agam."
            )
    ways = ways or configs[0].EPISODES.WAYS
    if ways * queries > MAX_QUERIES:
        raise UserError(
            f"A picture holds at most {MAX_QUERIES} queries. Lower --ways or --queries."
        )
    episode = draw_episode(benchmark, split, ways, shots + queries, seed)
    names = [benchmark.categories[row].name for row in benchmark.regions["category"][episode[:, 0]]]
    labels, query_regions = np.arange(ways).repeat(queries), episode[:, shots:].ravel()
    supports, examples = (
        [_outlined(*view) for view in _views(configs[0], benchmark, regions)]
        for regions in (episode[:, 0], query_regions)
    )
    generated = ", generated scenes" if benchmark.info.dataset == "generated" else ""
    groups = [
        _Columns(
            f"{ways}-way {shots}-shot episode",
            f"{split}, seed {seed}{generated}",
            ["support", "query"],
            [
                ([supports[label], view], names[label], INK)
                for label, view in zip(labels, examples, strict=True)
            ],
        )
    ]
    for cfg in configs:
        found = explain(_open_model(cfg, benchmark), benchmark, episode, shots)
        heats = {"attention": found.attention, "Grad-CAM": found.grad_cam}
        shown = {name: _stretched(maps) for name, maps in heats.items() if maps is not None}
        columns = _Columns(
            describe(cfg), "/".join(Path(cfg.MODEL.WEIGHTS).parts[-2:]), [*shown], []
        )
        for row, (view, corners) in enumerate(_views(cfg, benchmark, query_regions)):
            tiles = [with_heat(view, maps[row], corners) for maps in shown.values()]
            guess = found.guesses[row]
            verdict = ("✓ right", RIGHT) if guess == labels[row] else (f"✗ {names[guess]}", WRONG)
            columns.rows.append((tiles, *verdict))
        groups.append(columns)
    return _sheet(groups)


def draw_episode(
    benchmark: Benchmark, split: str, ways: int, examples: int, seed: int
) -> np.ndarray:
    """(ways, examples) positions of regions in the benchmark."""
    regions = benchmark.regions_in(split)
    labels = benchmark.regions["category"][regions]
    if (usable := int((np.bincount(labels) >= examples).sum())) < ways:
        raise UserError(
            f"The episode needs {ways} classes with {examples} regions each, but {split} of "
            f"{benchmark.folder} has {usable}. Change --split, --ways, --shots or --queries."
        )
    episodes = Episodes(labels, ways, examples, split)
    return regions[episodes.draw(1, generator(seed, "episodes", split))[0]]


def describe(cfg: CfgNode) -> str:
    """The model's name in the papers, such as `ProtoNet + AGAM`."""
    head = {"prototypical": "ProtoNet", "matching": "MatchingNet", "relation": "RelationNet"}
    name, agam = head[cfg.EPISODES.HEAD], cfg.MODEL.AGAM
    if not agam.ENABLED:
        return f"{name} + AM3" if is_am3(cfg) else name
    if not agam.USE_ATTRIBUTES:
        return f"{name} + attention, no attributes"
    aligned = any(agam[f"{step.upper()}_WEIGHT"] for step in agam.ATTENTION)
    return f"{name} + AGAM" + ("" if aligned else ", no alignment")


def _open_model(cfg: CfgNode, benchmark: Benchmark) -> RegionClassifier:
    _, model, provenance = load_model(cfg)
    check_evaluable(model, provenance, benchmark, cfg.MODEL.WEIGHTS)
    return model


def explain(
    model: RegionClassifier, benchmark: Benchmark, episode: np.ndarray, shots: int
) -> Explanation:
    """Grad-CAM is for the true class's log-odds, on the map that the metric head receives."""
    heads, ways = model.roi_heads, len(episode)
    assert isinstance(heads, EpisodicROIHeads)
    with frozen(model):
        batch = _batch(model, benchmark, episode[:, :shots].ravel())
        features = model.feature_maps(batch).shared
        guided = heads.embed_support(features)
        support = (heads.embed(features) if guided is None else guided).view(1, ways, shots, -1)
        batch = _batch(model, benchmark, episode[:, shots:].ravel())
        maps = heads.region_maps(model.feature_maps(batch).shared)
        maps, attention = heads.agam(maps) if heads.agam else (maps, {})
        with torch.enable_grad():
            scores = heads.metric_head(support, maps.requires_grad_().flatten(1)[None])[0]
            is_true = torch.eye(ways, dtype=torch.bool, device=maps.device)
            is_true = is_true.repeat_interleave(len(maps) // ways, dim=0)
            # Unlike a log-probability, the log-odds keep their gradient when the model is sure.
            odds = scores[is_true] - scores.masked_fill(is_true, -torch.inf).logsumexp(dim=1)
            (gradient,) = torch.autograd.grad(odds.sum(), maps)
        grad_cam = (gradient.mean(dim=(2, 3), keepdim=True) * maps).sum(dim=1).relu()
        spatial = attention["spatial"][:, 0].cpu().numpy() if "spatial" in attention else None
        return Explanation(scores.argmax(dim=1).cpu().numpy(), spatial, grad_cam.cpu().numpy())


def _inputs(mapper: RegionMapper, benchmark: Benchmark, regions: np.ndarray) -> list[MappedView]:
    """In the given order; a dataset of all of them would sort them by image."""
    return [mapper(RegionDataset(benchmark, region)[0])[0] for region in regions[:, None]]


def _batch(model: RegionClassifier, benchmark: Benchmark, regions: np.ndarray) -> Batch:
    mapper = replace(model.test_mapper, targets=model.roi_heads.target_makers())
    inputs = _inputs(mapper, benchmark, regions)
    return collate(inputs, model.size_divisibility).to(model.device)


def _views(
    cfg: CfgNode, benchmark: Benchmark, regions: np.ndarray
) -> list[tuple[Image.Image, Corners]]:
    """The model's window on each region as a tile, and the part of it that its maps cover."""
    at_tile_size = with_settings(cfg, {"INPUT.REGION.SIZE": TILE})
    views = []
    for item in _inputs(RegionMapper.from_config(at_tile_size, training=False), benchmark, regions):
        x0, y0, x1, y1 = item.crop_boxes[0].tolist()
        assert item.image is not None
        corners = (x0, y0, x1, y1) if cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION else WHOLE_TILE
        views.append((Image.fromarray(item.image.permute(1, 2, 0).numpy()), corners))
    return views


def _outlined(view: Image.Image, corners: Corners) -> Image.Image:
    if corners != WHOLE_TILE:
        Panel(view).box(corners, WHITE)
    return view


def _stretched(maps: np.ndarray) -> np.ndarray:
    """Each map from its least value to its greatest."""
    maps = maps - maps.min(axis=(1, 2), keepdims=True)
    return maps / maps.max(axis=(1, 2), keepdims=True).clip(min=np.finfo(np.float32).tiny)


def _sheet(groups: Sequence[_Columns]) -> Image.Image:
    width = sum(group.width + GROUP_GAP for group in groups) - GROUP_GAP + 2 * MARGIN
    height = HEADER + len(groups[0].rows) * (TILE + CAPTION) + 2 * MARGIN + 8
    sheet = Image.new("RGB", (width, height), WHITE)
    draw, left = ImageDraw.Draw(sheet), MARGIN

    def write(text: str, x: int, y: int, room: int, size: int, colour: Colour) -> None:
        draw.text((x, y), shortened(text, size, room), colour, font(size))

    for group in groups:
        write(group.title, left, MARGIN, group.width, 16, INK)
        write(group.subtitle, left, MARGIN + 21, group.width, 11, GREY)
        for column, heading in enumerate(group.headings):
            write(heading, left + column * (TILE + GAP), MARGIN + HEADER - 20, TILE, 13, INK)
        for row, (tiles, caption, colour) in enumerate(group.rows):
            top = MARGIN + HEADER + row * (TILE + CAPTION)
            for column, tile in enumerate(tiles):
                sheet.paste(tile, (left + column * (TILE + GAP), top))
            write(caption, left, top + TILE + 3, group.width, 13, colour)
        left += group.width + GROUP_GAP
    note = "A map runs from its least value (dark) to its greatest (yellow); a flat one is dark."
    write(note, MARGIN, height - MARGIN - 12, width - 2 * MARGIN, 11, GREY)
    return sheet
