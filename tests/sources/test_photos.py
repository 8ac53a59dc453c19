"""`open_photos`: folders, finding images, EXIF turns, plugins and draws."""

import io
import json
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageOps
from pycocotools import mask as coco_mask

from adefs_d2.common.errors import UserError
from adefs_d2.sources import LabelledImage, detection, draw_shots, open_photos

BOX = [10, 5, 30, 20]


def write_coco(path, images, names=("cat",), **annotation):
    """One box of each class on each image."""
    images = [
        {"id": n, **(i if isinstance(i, dict) else {"file_name": i})} for n, i in enumerate(images)
    ]
    categories = [{"id": number, "name": name} for number, name in enumerate(names)]
    annotations = [
        {"image_id": image["id"], "category_id": n, "bbox": [10 + n, *BOX[1:]], **annotation}
        for image in images
        for n in range(len(names))
    ]
    path.parent.mkdir(exist_ok=True)
    content = {"images": images, "annotations": annotations, "categories": categories}
    path.write_text(json.dumps(content))
    return path


def counts(images):
    return Counter(segment.name for image in images for segment in image.segments)


@pytest.fixture
def folder(tmp_path, save_image):
    def fill(*names):
        for name in names:
            save_image(tmp_path / name)
        return tmp_path

    return fill


@pytest.mark.parametrize(
    ("files", "taught", "held_out"),
    [
        ("train/a/1 train/b/1 test/a/2 test/3", {"a": 1, "b": 1}, {"a": 1}),
        ("seg_train/a/1 seg_test/b/1 seg_pred/1", {"a": 1}, {"b": 1}),
        ("a/train/1 a/val/1 b/train/1", {"a": 1, "b": 1}, {"a": 1}),
        ("train/1 train/steam/2 bus/1", {"train": 2, "bus": 1}, {"train": 2, "bus": 1}),
        ("Ani/1 ani/1 auk/1", {"Ani": 2, "auk": 1}, {"Ani": 2, "auk": 1}),
    ],
)
def test_class_folders(folder, files, taught, held_out):
    top = folder(*(f"{name}.png" for name in files.split()))
    assert counts(open_photos(top, "teach").read_all()) == taught
    assert counts(open_photos(top, "evaluate").read_all()) == held_out


@pytest.mark.parametrize("inner", ["", "images/"])
def test_splits_never_become_classes(folder, inner):
    with pytest.raises(UserError, match="neither labels nor class folders"):
        open_photos(folder(f"train/{inner}a.png", f"valid/{inner}b.png"), "teach")


def test_class_folders_can_be_built(folder, build):
    document = build.every_class(folder("a/1.png", "a/2.png", "b/1.png"))
    assert [item["category_id"] for item in document["annotations"]] == [1, 1, 2]


def test_two_ids_with_one_name_are_one_class(folder, build):
    path = write_coco(folder("a.png") / "x.json", ["a.png"], ["person", "Person ", "person"])
    assert counts(open_photos(path, "teach").read_all()) == {"person": 3}
    assert [item["name"] for item in build.every_class(path)["categories"]] == ["person"]


def test_crowds_are_counted_and_set_apart(folder):
    path = write_coco(folder("a.png") / "x.json", ["a.png"], iscrowd=1)
    photos = open_photos(path, "evaluate")
    [image] = photos.stream()
    assert (image.segments, len(image.crowds), photos.left_out.counts) == ([], 1, {"crowds": 1})


@pytest.mark.parametrize(
    ("label", "listed", "files", "expected"),
    [
        ("val.json", "a.png", "images/a.png val/a.png", "val/a.png"),
        ("x.json", "a.png", "images/a.png masks/a.png", "images/a.png"),
        ("x.json", "/srv/day2/a.png", "p/day1/a.png p/day2/a.png", "p/day2/a.png"),
        ("x.json", "C:\\Users\\me\\a.PNG", "photos/a.png", "photos/a.png"),
        ("x.json", "/data/local-files/?d=p/a%2Bb.png", "p/a+b.png", "p/a+b.png"),
        ("x.json", "/data/upload/1/0a1b2c3d-a.png", "p/a.png", "p/a.png"),
        ("annotations/train.json", "a.png", "x/train/a.png x/test/a.png", "x/train/a.png"),
    ],
)
def test_the_image_whose_path_ends_most_alike_is_taken(folder, label, listed, files, expected):
    top = folder(*files.split())
    [image] = open_photos(write_coco(top / label, [listed]), "teach").read_all()
    assert image.source == top / expected


def test_only_a_true_tie_is_a_question(folder):
    top = folder("one/a.png", "two/a.png")
    path = write_coco(top / "x.json", ["a.png"])
    with pytest.raises(UserError, match=r"fit both .*--images"):
        open_photos(path, "teach")
    assert (
        open_photos(path, "teach", image_folder=top / "two").read_all()[0].source.parent.name
        == "two"
    )
    (top / "two/a.png").write_bytes((top / "one/a.png").read_bytes())
    assert len(open_photos(path, "teach").read_all()) == 1


@pytest.mark.parametrize(
    ("listed", "files"),
    [
        ("a.png b.png", "val/a.png images/a.png images/b.png"),
        ("day1/a.png day2/a.png", "day1/a.png"),
    ],
)
def test_a_missing_image_is_not_replaced_by_its_namesake(folder, listed, files):
    path = write_coco(folder(*files.split()) / "val.json", listed.split())
    with pytest.raises(UserError, match=r"(?s)1 of 2 images .* is missing.*--skip-damaged"):
        open_photos(path, "teach").read_all()


def test_lvis_with_a_stale_file_name(folder):
    image = {"file_name": "COCO_val2014_9.jpg", "coco_url": "http://x.invalid/val2017/9.jpg"}
    path = write_coco(folder("val2017/9.jpg") / "lvis_v0.5_val.json", [image])
    assert open_photos(path, "teach").read_all()[0].file_name == "val2017/9.jpg"


@pytest.fixture
def turned(tmp_path):
    """Labels for a white rectangle at BOX in the stored pixels of a photo with an EXIF turn."""

    def write(orientation, stated=(None, None), size=(80, 60)):
        photo, exif = Image.new("L", size), Image.Exif()
        photo.paste(255, (10, 5, 40, 25))
        exif[0x0112] = orientation
        photo.save(tmp_path / "a.png", exif=exif)
        image = {"file_name": "a.png", "width": stated[0], "height": stated[1]}
        return write_coco(
            tmp_path / "x.json", [image], segmentation=[[10, 5, 40, 5, 40, 25, 10, 25]]
        )

    return write


def check_on_the_rectangle(photos):
    [image] = photos.read_all()
    upright, [segment] = ImageOps.exif_transpose(Image.open(image.source)), image.segments
    x, y, width, height = segment.box
    assert (x, y, x + width, y + height) == upright.getbbox()
    mask = coco_mask.decode({"size": [image.height, image.width], "counts": segment.mask})
    assert (mask * 255 == np.asarray(upright)).all()


@pytest.mark.parametrize("orientation", range(2, 9))
def test_labels_that_fit_either_way_are_a_question_with_a_flag(turned, orientation):
    path = turned(orientation)
    with pytest.raises(UserError, match="--boxes-on stored"):
        open_photos(path, "teach").read_all()
    check_on_the_rectangle(open_photos(path, "teach", boxes_on="stored"))
    [image] = open_photos(path, "teach", boxes_on="upright").read_all()
    assert list(image.segments[0].box) == BOX


def test_the_stated_size_or_the_fit_decides(turned):
    check_on_the_rectangle(open_photos(turned(6, stated=(80, 60)), "teach"))
    check_on_the_rectangle(open_photos(turned(8, size=(80, 30)), "teach"))
    assert list(open_photos(turned(6, (60, 80)), "teach").read_all()[0].segments[0].box) == BOX


def test_a_folder_to_label_ignores_outputs_and_labels_for_a_few_of_its_images(folder):
    top = folder("a.png", "b.png", "c.png", "drawn/a.png", "b.labelled.jpg")
    write_coco(top / "few.json", ["a.png"])
    photos = open_photos(top, "predict", exclude=[top / "drawn"])
    assert [(i.file_name, i.is_whole) for i in photos.read_all()] == [
        (name, True) for name in ("a.png", "b.png", "c.png")
    ]
    assert "only 1 of its 3 images" in photos.report()[0]


@pytest.mark.parametrize(("purpose", "boxes"), [("find", []), ("predict", [(0, 0, 80, 60)])])
def test_a_list_of_images_needs_no_annotations_and_keeps_its_ids(folder, purpose, boxes):
    (path := folder("a.png") / "x.json").write_text(
        '{"images": [{"id": 42, "file_name": "a.png"}]}'
    )
    [image] = open_photos(path, purpose).read_all()
    assert (image.id, [segment.box for segment in image.segments]) == (42, boxes)


def test_one_unreadable_photo_does_not_stop_the_others(folder):
    (folder("a.png", "c.png") / "b.png").write_text("junk")
    photos = open_photos(folder(), "predict", boxes=[[70, 5.5, 30, 20]])
    assert [image.segments[0].box for image in photos.stream()] == [(70, 5, 10, 21)] * 2
    with pytest.raises(UserError, match=r"b\.png is not a readable"):
        photos.check()
    assert len(open_photos(folder(), "predict", skip_damaged=True).read_all()) == 2


def test_images_in_memory(folder):
    path, pixels = folder("a.png") / "a.png", np.zeros((4, 6, 3), np.uint8)
    images = open_photos({"x": [pixels, Image.open(path)], "y": path}, "teach").read_all()
    assert [(i.name, i.width) for i in images] == [("image 0", 6), ("image 1", 80), (str(path), 80)]
    assert counts(images) == {"x": 2, "y": 1}
    with pytest.raises(UserError, match="image 0 is damaged"):
        open_photos(Image.open(io.BytesIO(path.read_bytes()[:-500])), "predict")


def test_a_label_map_gives_objects_with_masks(scenes):
    image = next(open_photos(scenes, "teach").stream())
    assert image.segments and all(item.name and item.mask for item in image.segments)
    assert image.read().size == (image.width, image.height)


def test_shots_are_seeded_nested_and_spread_over_images():
    boxes = [detection("cat", (x, 0, 5, 5)) for x in range(4)]
    images = [LabelledImage(f"{n}.jpg", 9, 9, segments=boxes) for n in range(6)]
    images[0] = images[0].with_segments([*boxes, detection("rare", (0, 0, 5, 5))])

    def draw(shots, seed):
        drawn = draw_shots(images, shots, seed)
        return {
            (image.file_name, item.name, item.box) for image in drawn for item in image.segments
        }

    assert counts(draw_shots(images, 8)) == {"cat": 8, "rare": 1}
    assert len({file for file, name, _ in draw(5, 0) if name == "cat"}) == 5
    assert draw(2, 0) < draw(5, 0) == draw(5, 0) != draw(5, 1)


def test_a_folder_around_the_classes_is_no_class(folder):
    with pytest.raises(UserError, match=r"If the classes are in it, name .*birds"):
        open_photos(folder("birds/ani/1.png", "birds/auk/1.png"), "teach")


def test_a_split_whose_labels_are_lost_is_named(folder):
    top = folder("train/a.png", "valid/a.png")
    write_coco(top / "valid/_annotations.coco.json", ["a.png"])
    assert f"{top / 'train'} has no labels." in open_photos(top, "teach").report()
    (top / "train/_annotations.coco.json").touch()
    with pytest.raises(UserError, match="not complete, valid JSON"):
        open_photos(top, "teach")


def test_outputs_are_not_counted_in_a_folder_that_is_reached_by_a_link(save_image, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    save_image(folder / "a.png")
    for name in ("out.txt", "notes.txt"):
        (folder / name).touch()
    (link := tmp_path / "link").symlink_to(folder)
    photos = open_photos(link, "find", exclude=[link / "out.txt"])
    assert (len(photos), photos.left_out.counts) == (1, {"files that are not images": 1})
