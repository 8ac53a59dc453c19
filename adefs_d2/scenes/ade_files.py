"""Write pictures and their index as ADE20K's 2016 release lays them out."""

import csv
import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image
from scipy.io import savemat

from adefs_d2.scenes.catalogue import CLASS_IDS, PART_PHRASES, TOYS
from adefs_d2.scenes.picture import Labels, Picture

INDEX_NAME = "index_ade20k.mat"
# The real index starts every folder with this, wherever the archive was unpacked.
ARCHIVE_NAME = "ADE20K_2016_07_26"
# Replaces the header's free text, where SciPy puts the time.
MAT_DESCRIPTION = b"MATLAB 5.0 MAT-file, generated scenes".ljust(116)


def image_paths(scenes: Sequence[str]) -> list[PurePosixPath]:
    """The last tenth of the images is the validation set, numbered from 1 again."""
    training = len(scenes) - max(1, len(scenes) // 10)
    names = [("training", f"ADE_train_{n + 1:08d}.jpg") for n in range(training)]
    names += [("validation", f"ADE_val_{n + 1:08d}.jpg") for n in range(len(scenes) - training)]
    return [
        PurePosixPath("images", split, scene[0], scene, name)
        for scene, (split, name) in zip(scenes, names, strict=True)
    ]


def write_picture(path: Path, picture: Picture) -> None:
    """The JPEG, with its label maps and list of objects beside it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(picture.pixels).save(path, quality=95, subsampling=0)
    _write_labels(path.with_name(f"{path.stem}_seg.png"), picture.objects)
    _write_labels(path.with_name(f"{path.stem}_parts_1.png"), picture.parts)
    rows = [
        f'{number:03d} # {level} # 0 # {name} # {name.split(",")[0]} # ""\n'
        for level, labels in enumerate((picture.objects, picture.parts))
        for number, name in enumerate(labels.names, start=1)
    ]
    path.with_name(f"{path.stem}_atr.txt").write_bytes("".join(rows).encode())


def _write_labels(path: Path, labels: Labels) -> None:
    ids = np.array([0, *(CLASS_IDS[name] for name in labels.names)])
    blue = np.linspace(0, 255, len(ids)).round()
    palette = np.stack([ids // 256 * 10, ids % 256, blue], axis=1).astype(np.uint8)
    Image.fromarray(palette.take(labels.instances, axis=0)).save(path, compress_level=1)


def write_index(folder: Path, paths: Sequence[PurePosixPath], counts: Counter[str]) -> None:
    """`index_ade20k.mat`, with the fields that the builder reads."""
    used = {class_id: name for name, class_id in CLASS_IDS.items()}
    names = [used.get(class_id, f"unused {class_id}") for class_id in range(1, max(used) + 1)]
    hypernyms = {toy.name: toy.hypernyms for toy in TOYS}
    chains = [hypernyms.get(name) for name in names]
    missing = np.empty((0, 0))
    index = {
        "filename": _cells([path.name for path in paths]),
        "folder": _cells([f"{ARCHIVE_NAME}/{path.parent}" for path in paths]),
        "scene": _cells([path.parent.name for path in paths]),
        "objectnames": _cells(names),
        "objectcounts": np.array([counts[name] for name in names], np.float32),
        "proportionClassIsPart": np.array([name in PART_PHRASES for name in names], np.float32),
        "wordnet_found": np.array([chain is not None for chain in chains], np.uint8),
        "wordnet_synset": _cells([". ".join([*c, ""]) if c else missing for c in chains]),
        "wordnet_hypernym": _cells([_cells(c) if c else missing for c in chains]),
        "generated": np.uint8(1),
    }
    buffer = io.BytesIO()
    savemat(buffer, {"index": index})
    (folder / INDEX_NAME).write_bytes(MAT_DESCRIPTION + buffer.getvalue()[len(MAT_DESCRIPTION) :])


def _cells(values: Sequence[object]) -> np.ndarray:
    """A MATLAB cell array; a plain list of strings would be saved as one padded matrix."""
    return np.fromiter(values, dtype=object, count=len(values))


def write_attributes(folder: Path) -> None:
    """The toys' true attributes, as a table for `adefs build`."""
    with (folder / "attributes.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["name", "attributes"])
        writer.writerows([toy.name, ";".join(toy.attributes)] for toy in TOYS)
