import csv
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from scipy.io import loadmat

from adefs_d2.scenes import generate_scenes
from adefs_d2.scenes.catalogue import CLASS_IDS, STUFF_COLOURS, TOYS

TOY_BY_ID = {CLASS_IDS[toy.name]: toy for toy in TOYS}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("scenes")
    generate_scenes(folder)
    return folder


def read_index(folder: Path) -> dict[str, Any]:
    index: dict[str, Any] = loadmat(folder / "index_ade20k.mat", simplify_cells=True)["index"]
    return index


def read_labels(image: Path, suffix: str = "seg") -> tuple[np.ndarray, np.ndarray]:
    """The class map and the instance map."""
    rgb = np.asarray(Image.open(image.with_name(f"{image.stem}_{suffix}.png"))).astype(int)
    return rgb[..., 0] // 10 * 256 + rgb[..., 1], rgb[..., 2]


def count_regions(folder: Path) -> Counter[int]:
    counts: Counter[int] = Counter()
    for image in folder.rglob("*.jpg"):
        classes, _ = read_labels(image)
        for class_id in TOY_BY_ID.keys() & set(np.unique(classes).tolist()):
            counts[class_id] += ndimage.label(classes == class_id)[1]
    return counts


def test_index_lists_every_image(dataset: Path) -> None:
    index = read_index(dataset)
    listed = [
        dataset / folder.removeprefix("ADE20K_2016_07_26/") / name
        for folder, name in zip(index["folder"], index["filename"], strict=True)
    ]
    assert sorted(listed) == sorted(dataset.rglob("*.jpg"))
    assert Counter(path.parents[2].name for path in listed) == {"training": 360, "validation": 40}
    assert listed[0] == dataset / "images/training/b/beach/ADE_train_00000001.jpg"
    assert listed[-1].name == "ADE_val_00000040.jpg"
    assert list(index["scene"]) == [path.parent.name for path in listed]
    assert index["generated"] == 1


def test_regions_are_long_tailed_and_match_the_index(dataset: Path) -> None:
    regions, index = count_regions(dataset), read_index(dataset)
    assert sum(count >= 60 for count in regions.values()) == 14
    assert sum(15 <= count <= 40 for count in regions.values()) == 18
    assert sum(count < 8 for count in regions.values()) == 4
    assert regions == {class_id: index["objectcounts"][class_id - 1] for class_id in TOY_BY_ID}
    assert min(regions) < 256 < max(regions)


@pytest.mark.parametrize("size", [(64, 64), (64, 400), (240, 180)])
def test_quotas_hold_at_any_size(tmp_path: Path, size: tuple[int, int]) -> None:
    generate_scenes(tmp_path, images=40, size=size, seed=3)
    quotas = Counter({class_id: round(toy.quota / 10) for class_id, toy in TOY_BY_ID.items()})
    assert count_regions(tmp_path) == quotas
    assert np.asarray(Image.open(next(tmp_path.rglob("*.jpg")))).shape == (*size, 3)


def test_masks_parts_and_text_agree(dataset: Path) -> None:
    index = read_index(dataset)
    names = index["objectnames"]
    for image in sorted(dataset.rglob("*.jpg"))[::4]:
        classes, instances = read_labels(image)
        parts, _ = read_labels(image, "parts_1")
        assert classes.all()
        visible = []
        for instance in np.unique(instances):
            mask = instances == instance
            (class_id,) = np.unique(classes[mask])
            visible.append(names[class_id - 1])
            part_ids = np.unique(parts[mask & (parts > 0)])
            assert index["proportionClassIsPart"][part_ids - 1].all()
            expected = () if visible[-1] in STUFF_COLOURS else TOY_BY_ID[class_id].parts
            assert set(names[part_ids - 1]) == set(expected)
        text = image.with_name(f"{image.stem}_atr.txt").read_text()
        rows = [line.split(" # ") for line in text.splitlines()]
        assert {len(row) for row in rows} == {6}
        assert [row[3] for row in rows if row[1] == "0"] == visible


def test_hierarchy_is_a_tree_that_gets_finer(dataset: Path) -> None:
    index = read_index(dataset)
    assert set(np.flatnonzero(index["wordnet_found"]) + 1) == set(TOY_BY_ID)
    chains = []
    for class_id, toy in TOY_BY_ID.items():
        chain = list(index["wordnet_hypernym"][class_id - 1])
        assert index["wordnet_synset"][class_id - 1].split(". ") == [*chain, ""]
        assert (len(set(chain)), chain[0], chain[-1]) == (10, toy.name, "entity")
        chains.append(tuple(reversed(chain)))
    for depth, concepts in {4: 2, 5: 3, 6: 6, 8: 24, 9: 36}.items():
        assert len({chain[depth] for chain in chains}) == concepts
        assert len({chain[: depth + 1] for chain in chains}) == concepts


def test_rare_classes_recombine_the_attributes_of_frequent_ones(dataset: Path) -> None:
    with (dataset / "attributes.csv").open(newline="") as file:
        table = {
            row["name"]: frozenset(row["attributes"].split(";")) for row in csv.DictReader(file)
        }
    assert len(set(table.values())) == len(TOYS)
    assert {"striped", "angular", "has wheels"} <= table["striped box with wheels"]
    frequent = Counter(word for toy in TOYS if toy.quota >= 60 for word in table[toy.name])
    assert all(frequent[word] >= 2 for words in table.values() for word in words)


def test_classes_lean_towards_their_scene(dataset: Path) -> None:
    at_home = [
        TOY_BY_ID[class_id].favourite_scene == image.parent.name
        for image in sorted(dataset.rglob("*.jpg"))[::4]
        for class_id in np.unique(read_labels(image)[0])
        if class_id in TOY_BY_ID
    ]
    assert 0.33 < np.mean(at_home) < 0.6


def test_the_seed_decides_every_byte(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    def contents(name: str, seed: int) -> dict[str, bytes]:
        monkeypatch.setattr("time.asctime", lambda: f"the time of the {name} run")
        generate_scenes(tmp_path / name, images=10, seed=seed)
        return {path.name: path.read_bytes() for path in (tmp_path / name).rglob("*.*")}

    first = contents("first", seed=1)
    assert contents("second", seed=1) == first
    assert contents("third", seed=2)["ADE_val_00000001.jpg"] != first["ADE_val_00000001.jpg"]


def test_an_existing_dataset_is_left_alone(tmp_path: Path) -> None:
    (tmp_path / "index_ade20k.mat").write_bytes(b"real")
    with pytest.raises(FileExistsError, match="already holds a dataset"):
        generate_scenes(tmp_path)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"real"]


def test_impossible_requests_are_refused(tmp_path: Path) -> None:
    with pytest.raises(ValueError, match="images must be at least 5"):
        generate_scenes(tmp_path, images=4)
    with pytest.raises(ValueError, match="at least 64 pixels"):
        generate_scenes(tmp_path, size=(32, 160))
