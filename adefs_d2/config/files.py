"""Reads config files, with Detectron2's `_BASE_`, and without its fallback to unsafe YAML."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from adefs_d2.common.errors import UserError

_PACKAGE = Path(__file__).parents[1]
# An installed package carries the configs; a checkout has them at its top level.
SHIPPED = next(filter(Path.is_dir, (_PACKAGE / "shipped_configs", _PACKAGE.parent / "configs")))
BASE_CONFIG = SHIPPED / "Base-ADEFS.yaml"


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:  # YAML would silently drop the first
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is set twice", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def find_config(name: str | Path, beside: Path = Path()) -> Path:
    """The user's file if it exists, else the shipped one of that name."""
    name = Path(name).expanduser()
    for path in (beside / name, SHIPPED / str(name).removeprefix("configs/")):
        if path.is_file():
            return path
    raise UserError(
        f"The config {beside / name} does not exist, nor is it among those in {SHIPPED}."
    )


def read_config(path: Path, children: tuple[Path, ...] = ()) -> dict[str, Any]:
    """The file's settings by dotted key, over those of its bases.

    The base config's are left out: the commands apply it first, whether a file names it or not.
    """
    if path.resolve() in children:
        raise UserError(f"{path} is its own _BASE_.")
    try:
        with path.open("rb") as stream:
            content = yaml.load(stream, _Loader)
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not plain, valid YAML in UTF-8: {error}") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold lines such as `SEED: 1`.")
    bases = content.pop("_BASE_", None) or []
    settings: dict[str, Any] = {}
    for base in bases if isinstance(bases, list) else [bases]:
        if not (parent := find_config(str(base), path.parent)).samefile(BASE_CONFIG):
            settings |= read_config(parent, (*children, path.resolve()))
    return settings | flatten(content)


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A nested config's values by dotted key."""
    if prefix.count(".") > 8:
        raise UserError(f"The config is nested too deeply at {prefix}")
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        is_branch = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if is_branch else {f"{prefix}{key}": value}
    return flat
