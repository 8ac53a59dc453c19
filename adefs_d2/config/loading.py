"""Makes a checked, frozen config from a file, overrides or stored settings."""

import difflib
import logging
import math
from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode, get_cfg

from adefs_d2.common.errors import UserError
from adefs_d2.config.checks import check_config
from adefs_d2.config.defaults import add_adefs_config, own_defaults
from adefs_d2.config.files import find_config, flatten, read_config

logger = logging.getLogger(__name__)
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}


def load_config(path: str | Path, overrides: Sequence[object] = ()) -> CfgNode:
    """`overrides` are KEY VALUE pairs, as on the command line."""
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
    cfg = get_cfg()
    add_adefs_config(cfg)
    defaults, own_keys = flatten(cfg), flatten(own_defaults())
    for key, value in settings.items():
        if key not in defaults:
            close = difflib.get_close_matches(key.upper(), own_keys, n=1)
            advice = f" Did you mean {close[0]}?" if close and close[0] != key else ""
            raise UserError(f"{key} (in {origin}) is not a setting.{advice}")
        if key in own_keys:
            *branches, leaf = key.split(".")
            reduce(CfgNode.get, branches, cfg)[leaf] = _convert(value, defaults[key], key)
        else:
            logger.warning("%s is a Detectron2 setting that adefs does not use.", key)
    check_config(cfg)
    cfg.freeze()
    return cfg


def settings_of(cfg: CfgNode) -> dict[str, Any]:
    """Our keys as plain values, without those of supervision sources that are off."""
    values = flatten(cfg)
    active = {name.upper() for name in cfg.SUPERVISION.SOURCES}
    return {
        key: list(values[key]) if isinstance(values[key], tuple) else values[key]
        for key in flatten(own_defaults())
        if not (key.startswith("SUPERVISION.") and key.count(".") > 1)
        or key.split(".")[1] in active
    }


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
