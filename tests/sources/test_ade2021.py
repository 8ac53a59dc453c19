"""The 2021 release, and its Parquet copy as its dataset card describes it."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.sources import SourceOptions, open_source

CHAIR, WALL, LEG = 471, 2978, 1375
SCENE = Path("images/ADE/training/home_or_hotel/living_room")
COUNTS = ("--base-min", 1, "--novel-min", 1)
CHAIN = ["chair", "seat", "entity"]
FILE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
OBJECT = pa.struct(
    {
        "id": pa.uint16(),
        "name": pa.string(),
        "name_ndx": pa.uint16(),
        "hypernym": pa.list_(pa.string()),
        "raw_name": pa.string(),
        "attributes": pa.string(),
        "occluded": pa.bool_(),
        "crop": pa.bool_(),
        "polygon": pa.struct({"x": pa.list_(pa.uint16()), "y": pa.list_(pa.uint16())}),
        "parts": pa.struct(
            {
                "is_part_of": pa.uint16(),
                "part_level": pa.uint8(),
                "has_parts": pa.list_(pa.uint16()),
            }
        ),
    }
)
SCHEMA = pa.schema(
    {
        "image": FILE,
        "segmentations": pa.list_(FILE),
        "instances": pa.list_(FILE),
        "filename": pa.string(),
        "folder": pa.string(),
        "source": pa.string(),
        "scene": pa.list_(pa.string()),
        "objects": pa.list_(OBJECT),
    }
)


def objects(owner_key, owner):
    def item(number, name, class_id, **rest):
        return {"id": number, "name": name, "name_ndx": class_id} | rest

    leg = {"parts": {"part_level": 1, owner_key: owner}, "polygon": {"x": [12, 15], "y": [20, 29]}}
    return [
        item(0, "chair", CHAIR, hypernym=CHAIN, parts={"part_level": 0, owner_key: None}),
        item(1, "wall", WALL, hypernym=None, parts=None),
        item(2, "leg", LEG, **leg),
    ]


@pytest.fixture
def labels(label_png):
    return label_png((WALL, 1, (0, 0, 80, 60)), (CHAIR, 2, (10, 10, 30, 20)))


@pytest.fixture
def ade(tmp_path, save_image, labels):
    """The two JSON files spell the same labels in MATLAB's two ways, in Latin-1."""
    root = tmp_path / "ADE20K_2021_17_01"
    spellings = [(0, "café", "no"), ([0], ["café", "red"], [])]
    for number, (owner, attributes, occluded) in enumerate(spellings):
        path = save_image(root / SCENE / f"ADE_train_{number:08d}.jpg")
        path.with_name(f"{path.stem}_seg.png").write_bytes(labels)
        notes = {"attributes": attributes, "occluded": occluded}
        annotation = {
            "scene": ["indoor", "home or hotel", "living room"],
            "object": [item | notes for item in objects("ispartof", owner)],
        }
        text = json.dumps({"annotation": annotation}, ensure_ascii=False)
        path.with_suffix(".json").write_text(text, encoding="latin-1")
    (root / "index_ade20k.pkl").write_text("never opened")
    (root / "index_ade20k.mat").write_text("never opened")
    return root


@pytest.fixture
def write_shard(tmp_path, save_image, labels, label_png):
    photograph = save_image(tmp_path / "photograph.jpg").read_bytes()

    def write(name, numbers, **changes):
        rows = [
            {
                "image": {"bytes": photograph + bytes([number])},
                "segmentations": [
                    {"bytes": labels},
                    {"bytes": label_png((LEG, 1, (0, 0, 40, 40)))},
                ],
                "filename": f"ADE_train_{number:08d}.jpg",
                "scene": ["indoor", "living_room"],
                "objects": objects("is_part_of", 0),
            }
            | changes
            for number in numbers
        ]
        (path := tmp_path / "ADE20K" / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.Table.from_pylist(rows, SCHEMA), path, row_group_size=16)
        return path

    return write


def check(document, count):
    assert [image["scene"] for image in document["images"]] == ["living room"] * count
    found = [(a["category_id"], a["bbox"], a["parts"]) for a in document["annotations"]]
    assert found == [(CHAIR, [10, 10, 30, 20], [LEG])] * count
    assert document["categories"][0]["wordnet"] == CHAIN[::-1]
    assert document["stuff_categories"] == [{"id": WALL, "name": "wall"}]
    assert document["part_categories"] == [{"id": LEG, "name": "leg"}]


def test_json_in_every_spelling(ade, build):
    check(build.every_class(ade), 2)


@pytest.mark.parametrize("given", ["..", "images", "images/ADE", "images/ADE/training", SCENE])
def test_a_parent_or_child_folder_gives_the_same_benchmark(ade, build, given):
    assert build.every_class(ade / given) == build.every_class(ade)


@pytest.mark.parametrize("place", ["training", "images/training"])
def test_a_copy_without_the_upper_levels(ade, build, place):
    (ade / "images/ADE/training").rename(ade / place)
    (ade / "images/ADE").rmdir()
    for given in (ade, ade / place):
        check(build.every_class(given), 2)
        assert (benchmark := Benchmark(build.output)).image_path(benchmark.images[0]).is_file()


def test_a_lone_object_is_not_in_a_list(ade, build):
    annotation = {"scene": "den", "object": objects("ispartof", 0)[0] | {"hypernym": "chair"}}
    (ade / SCENE / "ADE_train_00000000.json").write_text(json.dumps({"annotation": annotation}))
    document = build.every_class(ade)
    assert document["images"][0]["scene"] == "den"
    assert document["categories"][0]["wordnet"] == CHAIN[::-1]  # from the other image


@pytest.mark.parametrize(
    "text",
    [
        None,
        '{"annotation": {"obj',
        '{"annotation": []}',
        '{"annotation": {"object": [{"id": 0, "name": null, "name_ndx": 1}]}}',
    ],
)
def test_bad_json_is_named(ade, build, text):
    (path := ade / SCENE / "ADE_train_00000001.json").unlink()
    if text:
        path.write_text(text)
    assert f"{path} is {'damaged' if text else 'missing'}" in build.refusal(ade, *COUNTS)


def test_a_malformed_table_is_refused_before_the_scan(ade, build, tmp_path):
    (table := tmp_path / "mine.csv").write_text("name,colour\nchair,red\n")
    assert "needs a heading row" in build.refusal(ade, *COUNTS, "--attributes", table)
    assert not any(build.output.parent.iterdir())


def test_tables_match_classes_that_only_the_images_name(ade, build, tmp_path):
    (table := tmp_path / "mine.csv").write_text("name,attributes\nchair,red\n")
    document = build.every_class(ade, "--attributes", table)
    assert (document["attribute_names"], document["categories"][0]["attributes"]) == (["red"], [1])


def test_parquet_gives_a_folder_that_holds_its_images(write_shard, build, tmp_path):
    write_shard("train-00000-of-00001.parquet", range(3))
    write_shard("validation-00000-of-00001.parquet", [3]).with_name("._train.parquet").touch()
    check(build.every_class(tmp_path / "ADE20K", "--workers", 2), 4)
    benchmark = Benchmark(shutil.move(build.output, tmp_path / "moved"))
    contents = [benchmark.image_path(image).read_bytes() for image in benchmark.images]
    photograph = (tmp_path / "photograph.jpg").read_bytes()
    assert sorted(contents) == [photograph + bytes([number]) for number in range(4)]


def test_parquet_is_streamed(write_shard):
    first, second = write_shard("a.parquet", range(40)), write_shard("b.parquet", [40])
    tasks, count = open_source(first.parent, SourceOptions()).tasks()
    assert (count, next(tasks).name) == (41, "ADE_train_00000000.jpg")
    write_shard(second.name, [99])
    assert list(tasks)[-1].name == "ADE_train_00000099.jpg"


def test_a_shard_that_links_into_a_cache(write_shard, build, tmp_path):
    shard = write_shard("a.parquet", [0])
    shard.symlink_to(shard.rename(tmp_path / "0123abcd"))
    check(build.every_class(shard), 1)


def test_rows_may_lack_scene_objects_and_name(write_shard, build):
    write_shard("a.parquet", [0])
    shard = write_shard("b.parquet", [1], scene=None, objects=None, filename=None)
    assert len(build.every_class(shard.parent)["annotations"]) == 2


def test_a_file_name_cannot_leave_the_folder(write_shard, build):
    document = build.every_class(write_shard("a.parquet", [0], filename="../../x.jpg"))
    stored = [path.name for path in (build.output / "images").iterdir()]
    assert stored == [document["images"][0]["file_name"]]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"image": None}, "lacks its image"),
        ({"segmentations": None}, "its label map"),
        ({"image": {"bytes": b"junk"}}, "not a readable"),
        ({"objects": [{"id": 0}]}, "are damaged"),
    ],
)
def test_bad_rows_are_named_or_skipped(write_shard, build, changes, reason):
    folder = write_shard("a.parquet", [0]).parent
    write_shard("b.parquet", [1], **changes)
    assert reason in build.refusal(folder, *COUNTS)
    check(build.every_class(folder, "--skip-damaged"), 1)


def test_bad_shards_are_named(write_shard, build):
    shard = write_shard("a.parquet", [0])
    shard.write_bytes(shard.read_bytes()[:-100])
    assert f"{shard} is damaged" in build.refusal(shard, *COUNTS)
    pq.write_table(pa.table({"text": ["a"]}), shard)
    assert "has no column" in build.refusal(shard, *COUNTS)
    pq.write_table(pa.table({name: ["a"] for name in SCHEMA.names}), shard)
    assert "not laid out like" in build.refusal(shard, *COUNTS)


def test_resuming_restores_lost_images_and_drops_strangers(write_shard, build):
    shard = write_shard("a.parquet", range(3))
    build.refusal(shard, "--base-min", 99)
    unpacked = build.output.with_name(".benchmark.building") / "images"
    min(unpacked.iterdir()).rename(unpacked / "stranger.jpg")
    names = [image["file_name"] for image in build.every_class(shard)["images"]]
    assert "Resumed: 2 images" in build.printed
    assert sorted(path.name for path in (build.output / "images").iterdir()) == names


def test_a_failed_overwrite_leaves_the_old_images_alone(write_shard, build, tmp_path, save_image):
    build.every_class(write_shard("a.parquet", [0]))
    other = {"bytes": save_image(tmp_path / "other.jpg", mode="L").read_bytes()}
    shard = write_shard("a.parquet", [0], image=other)

    def stored():
        return (benchmark := Benchmark(build.output)).image_path(benchmark.images[0]).read_bytes()

    assert build.run(shard, "--base-min", 99, "--overwrite")[0] == 2
    assert stored() == (tmp_path / "photograph.jpg").read_bytes() + b"\0"
    build.every_class(shard)
    assert stored() == other["bytes"]
