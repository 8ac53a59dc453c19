import json
import shutil
from pathlib import Path

import pytest

from adefs_d2.common.errors import UserError
from adefs_d2.sources import open_photos, plain_images


@pytest.fixture
def photos(save_image, tmp_path):
    """Eleven, in folders of five, four and two."""
    for folder, count in (("a", 5), ("B", 4), ("c", 2)):
        (tmp_path / folder).mkdir()
        for number in range(count):
            save_image(tmp_path / folder / f"{number}.png")
    return tmp_path


def names(inputs, shard, purpose="find"):
    return [image.name for image in open_photos(inputs, purpose, shard=shard).read_all()]


@pytest.mark.parametrize("count", [1, 2, 3, 11, 14])
@pytest.mark.parametrize("pattern", [None, "*", "*/*"])
def test_shards_are_disjoint_complete_and_balanced(count, pattern, photos):
    inputs = list(photos.glob(pattern)) if pattern else [photos]
    shards = [f"{number + 1}/{count}" for number in range(count)]
    parts = [names(inputs, shard) for shard in shards]
    taken = [name for part in parts for name in part]
    assert sorted(taken) == sorted(map(str, photos.glob("*/*.png")))
    assert max(map(len, parts)) - min(map(len, parts)) <= 1
    for shard, part in zip(shards, parts, strict=True):
        assert sorted(names(inputs[::-1], shard)) == sorted(part)
        assert len(open_photos(inputs, "find", shard=shard)) == len(part)


def test_no_photo_of_another_shard_is_opened(photos, monkeypatch):
    opened, size = [], plain_images.verified_size
    monkeypatch.setattr(
        plain_images, "verified_size", lambda path, name: opened.append(name) or size(path)
    )
    names(photos, "2/4")
    assert sorted(opened) == [str(photos / name) for name in ("B/1.png", "a/1.png", "c/0.png")]


@pytest.mark.parametrize("purpose", ["predict", "find"])
def test_what_other_shards_wrote_among_the_photos_changes_nothing(purpose, photos):
    folder = photos / "a"
    before = names(folder, "2/2", purpose)
    rows = "".join(f"{number}.png,cat,0.9,1,1,20,20\n" for number in (4, 2, 0))
    (folder / "found.shard-1-of-2.csv").write_text(f"image,label,score,x,y,width,height\n{rows}")
    shutil.copy(folder / "0.png", folder / "0.shard-1-of-2.labelled.jpg")
    assert names(folder, "2/2", purpose) == before
    assert names(sorted(folder.iterdir()), "2/2", purpose) == before
    assert names(folder / "found.shard-1-of-2.csv", "2/2", purpose) == [str(folder / "2.png")]


def test_ids_are_kept_unless_the_input_repeats_them(photos):
    for folder, numbers in (("a", (1, 2, 7)), ("B", (2, 1, "x"))):
        content = {
            "images": [{"id": n, "file_name": f"{place}.png"} for place, n in enumerate(numbers)],
            "annotations": [
                {"id": n, "image_id": n, "category_id": 1, "bbox": [5, 5, 20, 20]} for n in numbers
            ],
            "categories": [{"id": 1, "name": "cat"}],
        }
        (photos / folder / "labels.json").write_text(json.dumps(content))
    joined = {}
    for shard in ("1/2", "2/2"):
        part = open_photos([photos / "c", *photos.glob("*/*.json")], "predict", shard=shard)
        for image in part.numbered(part.read_all())[0]:
            joined[str(Path(image.name).relative_to(photos))] = image.id, image.segments[0].id
    assert [len(set(ids)) for ids in zip(*joined.values(), strict=True)] == [8, 8]
    assert (joined["a/2.png"], joined["B/2.png"][0]) == ((7, 7), "x")


@pytest.mark.parametrize(
    ("shard", "purpose", "message"),
    [
        ("0/4", "find", "from 1/4 to 4/4"),
        ("5/4", "find", "from 1/4 to 4/4"),
        *((shard, "find", "must be I/N") for shard in ("1/0", "/4", "2", "", "-1/4", (1, 4))),
        ("1/4", "teach", "needs all the images"),
    ],
)
def test_a_wrong_shard_is_explained(shard, purpose, message, photos):
    with pytest.raises(UserError, match=message):
        open_photos(photos, purpose, shard=shard)
