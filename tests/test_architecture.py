"""Imports point back along the flow of data, and the early layers do without torch."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "adefs_d2"
LAYERS = [
    *("common", "scenes", "sources", "benchmark", "data", "modeling", "evaluation", "fewshot"),
    *("config", "engine", "experiments", "visualize", "recogniser", "cli"),
]
WITHOUT_TORCH = LAYERS[:4]


def imports_of(layer):
    for path in (PACKAGE / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from ((path, [*node.module.split("."), alias.name]) for alias in node.names)


def test_every_package_is_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_backwards(layer):
    allowed = {"__version__", *LAYERS[: LAYERS.index(layer) + 1]}
    for path, name in imports_of(layer):
        if name[0] == "adefs_d2":
            assert name[1] in allowed, f"{path} imports {'.'.join(name)}"
        elif layer in WITHOUT_TORCH:
            assert name[0] not in ("torch", "torchvision", "detectron2", "timm"), path


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "adefs_d2", "--help"]
    finished = subprocess.run(
        command, capture_output=True, text=True, cwd=PACKAGE.parent, check=True
    )
    imported = {line.split("|")[-1].strip() for line in finished.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"torch", "numpy", "detectron2", "PIL"}
