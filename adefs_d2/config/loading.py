"""Makes a checked, frozen config from a file, overrides or stored settings."""

import difflib
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, reduce
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode, get_cfg

from adefs_d2.common.errors import UserError
from adefs_d2.config.checks import check_config
from adefs_d2.config.defaults import add_adefs_config
from adefs_d2.config.files import BASE_CONFIG, find_config, flatten, read_config
from adefs_d2.config.machine import check_torch_version, default_device
from adefs_d2.modeling.trunks import is_own_trunk

logger = logging.getLogger(__name__)
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
# Only our trainer understands these values, so they cannot stand in the base config.
TRAINER_SETTINGS = {
    "SOLVER.LR_SCHEDULER_NAME": "QuarterCosine",  # or WarmupCosineLR, WarmupMultiStepLR
    "SOLVER.MAX_ITER": 0,  # steps for each stage, in place of SOLVER.EPOCHS
    "SOLVER.WARMUP_ITERS": -1,  # steps, in place of SOLVER.WARMUP_SHARE
}
BACKBONE_KEYS = ("MODEL.RESNETS.", "MODEL.FPN.")  # which Detectron2's own backbones read


def load_config(path: str | Path, overrides: Sequence[object] = ()) -> CfgNode:
    """The config that the commands use: the base config, then the file, then the overrides.

    `overrides` are KEY VALUE pairs, as on the command line. A mistake raises `UserError`.
    """
    file = find_config(path)
    settings = read_config(file) | parse_overrides(overrides)
    return config_from_settings(settings, origin=f"{file} or its overrides")


def parse_overrides(overrides: Sequence[object]) -> dict[str, Any]:
    """KEY VALUE, or KEY=VALUE."""
    words: list[object] = []
    for word in overrides:
        words += str(word).split("=", 1) if len(words) % 2 == 0 else [word]
    if len(words) % 2:
        raise UserError(f"Settings come in KEY VALUE pairs, but these do not: {words}.")
    return dict(zip(map(str, words[::2]), words[1::2], strict=True))


def config_from_settings(settings: Mapping[str, Any], origin: str = "the settings") -> CfgNode:
    """A checked, frozen config from values by dotted key. `origin` names them in messages."""
    check_torch_version()
    cfg = get_cfg()
    add_adefs_config(cfg)
    defaults = flatten(cfg)
    settings = _base_settings() | dict(settings)
    settings["MODEL.DEVICE"] = settings.get("MODEL.DEVICE") or default_device()
    used = _used_keys(defaults, str(settings["MODEL.BACKBONE.NAME"]))
    for key, value in settings.items():
        if key not in defaults:
            close = difflib.get_close_matches(key.upper(), used, n=1)
            advice = f" Did you mean {close[0]}?" if close and close[0] != key else ""
            raise UserError(f"{key} (in {origin}) is not a setting.{advice}")
        if key in used:
            *branches, leaf = key.split(".")
            reduce(CfgNode.get, branches, cfg)[leaf] = _convert(value, defaults[key], key)
        else:
            logger.warning("%s is a Detectron2 setting that adefs does not use here.", key)
    check_config(cfg, used)
    cfg.freeze()
    return cfg


def settings_of(cfg: CfgNode) -> dict[str, Any]:
    """The keys that we read, as plain values, without those of supervision sources that are off."""
    values = flatten(cfg)
    active = {name.upper() for name in cfg.SUPERVISION.SOURCES}
    return {
        key: list(values[key]) if isinstance(values[key], tuple | list) else values[key]
        for key in _used_keys(values, cfg.MODEL.BACKBONE.NAME)
        if not (key.startswith("SUPERVISION.") and key.count(".") > 1)
        or key.split(".")[1] in active
    }


def with_settings(cfg: CfgNode, changes: Mapping[str, Any]) -> CfgNode:
    """A checked copy of `cfg` with other values for these dotted keys."""
    return config_from_settings(settings_of(cfg) | dict(changes))


@cache
def _base_settings() -> dict[str, Any]:
    return read_config(BASE_CONFIG) | TRAINER_SETTINGS


@cache
def _unused_keys() -> frozenset[str]:
    return frozenset(flatten(get_cfg()).keys() - _base_settings().keys() - {"MODEL.DEVICE"})


def _used_keys(keys: Iterable[str], backbone: str) -> list[str]:
    of_backbone = () if is_own_trunk(backbone) else BACKBONE_KEYS
    return [key for key in keys if key not in _unused_keys() or key.startswith(of_backbone)]


def _convert(value: Any, default: Any, key: str) -> Any:
    """To the default's type. Lists may be written `[a, b]`, `("a", "b")` or `a,b`."""
    if isinstance(default, tuple | list):
        items = [] if value is None else value
        if not isinstance(items, tuple | list):
            items = [item.strip(" '\"") for item in str(value).strip().strip("[]()").split(",")]
        return tuple(_convert(item, next(iter(default), ""), key) for item in items if item != "")
    try:
        if isinstance(value, tuple | list | dict):
            raise ValueError
        if isinstance(default, str):
            return "" if value is None else str(value)
        if isinstance(default, bool):
            return _BOOLEANS[str(value).lower()]
        number = float(str(value))
        if not math.isfinite(number) or number != type(default)(number):
            raise ValueError
        return type(default)(number)
    except (KeyError, ValueError):
        kind = {bool: "True or False", int: "a whole number", float: "a number", str: "one word"}
        raise UserError(f"{key} must be {kind[type(default)]}, not {value!r:.80}.") from None
