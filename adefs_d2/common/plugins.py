"""Loads the user's own Python files. Only the command line names them, never a config."""

import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path

from adefs_d2.common.errors import UserError

loaded_plugins: list[Path] = []


def load_plugins(paths: Iterable[Path]) -> None:
    """Run each file once, so that it registers what it defines."""
    for path in map(Path.resolve, paths):
        if path in loaded_plugins:
            continue
        spec = importlib.util.spec_from_file_location(f"adefs_plugin_{path.stem}", path)
        if spec is None or spec.loader is None or not path.is_file():
            raise UserError(f"--plugin: {path} is not a Python file.")
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        loaded_plugins.append(path)
