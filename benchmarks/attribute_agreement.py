"""Compare the model-labelled class attributes with labels that people made.

The reference is the category-level annotation of Object Concept Learning (OCL; Li et al.).
Its scores are graded from 0 to 1, and one above 0.5 counts as positive here.

    python benchmarks/attribute_agreement.py OCL_FOLDER
"""

import argparse
import csv
import json
from pathlib import Path

from sklearn.metrics import accuracy_score, cohen_kappa_score, precision_score, recall_score

TABLE = Path(__file__).resolve().parents[1] / "adefs_d2/benchmark/tables/attributes.csv"
THRESHOLD = 0.5

SAME_NAME = (
    *("ceramic", "glass", "leather", "metal", "paper", "plastic", "rubber", "wooden"),
    *("black", "blue", "brown", "green", "orange", "pink", "red", "white", "yellow"),
    *("curved", "flat", "furry", "hanging", "rectangular", "smooth", "soft"),
)
# OCL's attribute -> ours, of which any one makes the cell positive.
ATTRIBUTES: dict[str, tuple[str, ...]] = {name: (name,) for name in SAME_NAME} | {
    "cloth": ("fabric",),
    "columnar": ("cylindrical",),
    "framed": ("has frame",),
    "gray": ("grey",),
    "leafy": ("has leaves",),
    "lit": ("glowing",),
    "reflective": ("shiny",),
    "round": ("circular", "ball-shaped"),
    "sharp": ("pointed", "has blade"),
    "stone": ("stone or concrete",),
    "tasty": ("edible",),
}
# Our name -> OCL's, where the two spell one category differently.
CLASS_ALIASES = {
    "cell phone": "mobile phone",
    "cow": "cattle",
    "hair drier": "hair dryer",
    "keyboard": "computer keyboard",
    "microwave": "microwave oven",
    "motorbike": "motorcycle",
    "mouse": "computer mouse",
    "remote": "remote control",
    "safety belt": "seat belt",
    "skis": "ski",
}
# Our names that contain an OCL category's name in another sense.
FALSE_MATCHES = {"carapace, shell, cuticle, shield", "steering wheel, wheel", "tank, storage tank"}

Scores = dict[str, dict[str, float]]


def read_reference(folder: Path) -> Scores:
    """Return OCL's score for each category and attribute."""
    names = json.loads((folder / "OCL_class_attribute.json").read_text(encoding="utf-8"))
    rows = json.loads((folder / "OCL_category_annot.json").read_text(encoding="utf-8"))
    return {name: dict(zip(names, row["attr"], strict=True)) for name, row in rows.items()}


def read_matches(reference: Scores) -> dict[str, set[str]]:
    """Return our attributes for each OCL category that we have, from its first row in the table.

    A category that both ADE and COCO have therefore counts once.
    """
    matches: dict[str, set[str]] = {}
    with TABLE.open(encoding="utf-8", newline="") as lines:
        for row in csv.DictReader(line for line in lines if not line.startswith("#")):
            if row["name"] in FALSE_MATCHES:
                continue
            synonyms = (CLASS_ALIASES.get(name, name) for name in row["name"].lower().split(", "))
            category = next((name for name in synonyms if name in reference), None)
            if category is not None:
                matches.setdefault(category, set(row["attributes"].split(";")))
    return matches


def measure(matches: dict[str, set[str]], reference: Scores) -> dict[str, float]:
    """Return the agreement over the shared cells, taking OCL as the truth."""
    cells = [(category, attribute) for category in matches for attribute in ATTRIBUTES]
    theirs = [reference[category][attribute] > THRESHOLD for category, attribute in cells]
    ours = [bool(matches[category] & set(ATTRIBUTES[attribute])) for category, attribute in cells]
    return {
        "classes": len(matches),
        "attributes": len(ATTRIBUTES),
        "cells": len(cells),
        "raw agreement": accuracy_score(theirs, ours),
        "all-negative agreement": theirs.count(False) / len(cells),
        "precision": precision_score(theirs, ours),
        "recall": recall_score(theirs, ours),
        "Cohen's kappa": cohen_kappa_score(theirs, ours),
    }


def main() -> None:
    """Print the agreement, one figure a line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="folder with OCL_category_annot.json")
    folder = parser.parse_args().folder
    try:
        reference = read_reference(folder)
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"cannot read OCL's annotations in {folder}: {error}")
    matches = read_matches(reference)
    if not matches:
        parser.error(f"no category in {folder} matches a class in {TABLE.name}")

    for name, value in measure(matches, reference).items():
        print(f"{name}: {value}" if isinstance(value, int) else f"{name}: {value:.3f}")


if __name__ == "__main__":
    main()
