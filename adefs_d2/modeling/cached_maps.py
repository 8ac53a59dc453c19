"""Computes a frozen trunk's maps only where the feature cache lacks them."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from adefs_d2.common.files import cache_folder
from adefs_d2.data.batch import CachedImage, pad_maps
from adefs_d2.data.feature_cache import FeatureCache

CACHE_VERSION = 2  # raise it when the same weights and view would give another map


def cache_place_of(cfg: CfgNode) -> tuple[str, float] | None:
    """The `place` that MODEL.BACKBONE gives the cache, or None if it turns it off."""
    settings = cfg.MODEL.BACKBONE
    return (settings.CACHE_DIR, 1e9 * settings.CACHE_LIMIT_GB) if settings.CACHE else None


def cache_of(trunk: nn.Module, precision: torch.dtype, place: tuple[str, float]) -> FeatureCache:
    """The trunk's own entries. `place` is the folder, or "" for the usual one, and its limit."""
    # The printed layers include strides and dilations, which the weights do not show.
    digest = hashlib.sha256(repr((CACHE_VERSION, trunk, precision)).encode())
    for tensor in trunk.state_dict().values():
        digest.update(tensor.cpu().contiguous().numpy())
    chosen, limit = place
    folder = Path(chosen) if chosen else cache_folder() / "features"
    return FeatureCache(folder, digest.hexdigest(), limit)


def cached_maps(
    items: Sequence[CachedImage],
    cache: FeatureCache,
    trunk: Callable[[Tensor], Tensor],
    device: torch.device,
) -> Tensor:
    """The items' (N, C, h, w) maps. `trunk` computes those that are missing, for the cache too."""
    # Images of one size go together: padding to another's would change their maps.
    missing: dict[torch.Size, list[tuple[CachedImage, Tensor]]] = defaultdict(list)
    for item in items:
        if item.feature_map is None and item.image is not None:
            missing[item.image.shape].append((item, item.image))
    for group in missing.values():
        images = torch.cat([image for _, image in group]).to(device, non_blocking=True)
        # Rounded as it is stored, so that the first run equals later ones.
        for (item, _), feature_map in zip(group, trunk(images).half().cpu(), strict=True):
            cache.store(item.entry, feature_map)
            item.feature_map = feature_map
    maps = pad_maps([item.feature_map for item in items if item.feature_map is not None])
    return maps.to(device, non_blocking=True).float()
