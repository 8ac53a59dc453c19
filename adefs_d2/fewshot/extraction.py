"""Computes each region's feature once, with the model frozen."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import Tensor
from tqdm import tqdm

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.common.errors import UserError
from adefs_d2.data.datasets import RegionDataset
from adefs_d2.data.loaders import evaluation_loader, from_every_process
from adefs_d2.fewshot.embeddings import Embeddings
from adefs_d2.modeling import RegionClassifier
from adefs_d2.modeling.cached_maps import cache_of, cache_place_of, cached_maps
from adefs_d2.modeling.encoders import RegionEncoder
from adefs_d2.modeling.trunks.paper_resnet import PaperResNet
from adefs_d2.modeling.trunks.windowed import WindowedResNet

MAX_FEATURE = 1e16  # the squared distances of larger ones would not fit in single precision


@contextmanager
def frozen(model: RegionClassifier) -> Iterator[None]:
    """Leaves the weights, the batch-norm statistics, the mode and the random state as they were."""
    was_training = model.training
    devices = [model.device] if model.device.type == "cuda" else []
    try:
        with torch.no_grad(), torch.random.fork_rng(devices):
            model.eval()
            yield
    finally:
        model.train(was_training)


def extract(
    cfg: CfgNode,
    model: RegionClassifier,
    benchmark: Benchmark,
    regions: np.ndarray,
    encoders: Sequence[RegionEncoder] = (),
) -> Embeddings:
    """Rows follow `regions`, which must be sorted. Each process embeds a share, and gets all."""
    with frozen(model):
        shares = from_every_process(lambda: _embed(cfg, model, benchmark, regions, encoders))
    pieces = [piece for share in shares for piece in share]
    gathered = [np.empty((len(regions), rows.shape[1]), np.float32) for rows in pieces[0][1]]
    for positions, values in pieces:
        for whole, rows in zip(gathered, values, strict=True):
            whole[np.searchsorted(regions, positions)] = rows
    if not all(max(rows.max(), -rows.min()) < MAX_FEATURE for rows in gathered):  # NaN fails too
        raise UserError(
            f"The model's features are not finite, or are above {MAX_FEATURE:.0e}: its training "
            "diverged. Lower SOLVER.BASE_LR, or lengthen the warm-up."
        )
    tensors = [torch.from_numpy(rows).to(model.device) for rows in gathered]
    encoded = {encoder.name: rows for encoder, rows in zip(encoders, tensors, strict=False)}
    return Embeddings(regions, tensors[len(encoders)], tensors[-1], encoded)


def _embed(
    cfg: CfgNode,
    model: RegionClassifier,
    benchmark: Benchmark,
    regions: np.ndarray,
    encoders: Sequence[RegionEncoder],
) -> list[tuple[np.ndarray, list[np.ndarray]]]:
    """For each batch, its regions and their features.

    Those are each encoder's, then the model's as queries, then as support if that differs.
    """
    heads, whole_images = model.roi_heads, cfg.INPUT.VIEW == "image"
    dataset = RegionDataset(benchmark, regions, one_region_each=not whole_images)
    mapper = model.mapper(training=False, targets=heads.target_makers())
    loader = evaluation_loader(cfg, dataset, mapper, model.size_divisibility)
    windowed = _windowed_trunk(cfg, model) if whole_images else None
    further = [_encoder_maps(cfg, model, encoder, dataset) for encoder in encoders]

    pieces = []
    quiet = None if comm.is_main_process() else True
    for batch in tqdm(loader, desc="Extracting features", leave=False, disable=quiet):
        batch = batch.to(model.device)
        with model.autocast():
            if windowed and batch.images is not None:
                maps = {"map": windowed(batch.images, batch.rois[:, 1:])}
                features = heads.features_of(maps, batch.rois)
            else:
                features = model.feature_maps(batch).shared
            branches = [heads.embed(features), heads.embed_support(features)]
            own_maps = zip(encoders, map(next, further), strict=True)
            encoded = [encoder.vectors(own, features) for encoder, own in own_maps]
        rows = [item.float().cpu().numpy() for item in [*encoded, *branches] if item is not None]
        pieces.append((batch.regions.numpy(), rows))
    return pieces


def _encoder_maps(
    cfg: CfgNode, model: RegionClassifier, encoder: RegionEncoder, dataset: RegionDataset
) -> Iterator[Tensor]:
    """The encoder's maps of each batch of windows, through a cache of its own."""
    place = cache_place_of(cfg)
    cache = cache_of(encoder.trunk, model.precision, place) if place else None
    for batch in evaluation_loader(cfg, dataset, replace(model.test_mapper, cache=cache), 1):
        if cache:
            yield cached_maps(batch.cached, cache, encoder.maps, model.device)
        else:
            assert batch.images is not None
            yield encoder.maps(batch.images.to(model.device))


def _windowed_trunk(cfg: CfgNode, model: RegionClassifier) -> WindowedResNet | None:
    trunk, side = model.backbone, model.roi_heads.grid_side
    is_local = cfg.MODEL.RESNETS.NORM != "GN"  # group norm looks at the whole image
    # On a GPU, one large convolution is taken to beat many small ones.
    if isinstance(trunk, PaperResNet) and side and is_local and model.device.type == "cpu":
        return WindowedResNet(trunk, side)
    return None
