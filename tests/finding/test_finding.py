import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_mask

from adefs_d2 import Recogniser
from adefs_d2.common.errors import UserError
from adefs_d2.modeling.finding import guided, search
from adefs_d2.modeling.finding.photo import Photo
from adefs_d2.modeling.finding.tiling import tiles
from adefs_d2.recogniser import finder


@pytest.fixture
def recogniser(finder_file):
    return Recogniser.load(finder_file)


def test_objects_are_found_outlined_and_boxed_as_the_user_boxes(recogniser, paint_discs):
    photo = paint_discs([("red", 60, 50), ("blue", 150, 120), ("green", 250, 180)])
    [found] = recogniser.find(photo)
    assert found.counts == {"red": 1, "blue": 1}
    red = next(item for item in found.objects if item.label == "red")
    assert red.box == pytest.approx([36, 26, 48, 48], abs=2)  # the disc's own box is 40 wide
    drawn, mask = (np.array(photo) == (220, 40, 40)).all(axis=2), coco_mask.decode(red.mask) > 0
    assert (drawn & mask).sum() / (drawn | mask).sum() > 0.9


def test_blank_and_tiny_photos_have_no_finds(recogniser):
    sizes = (320, 240), (1, 1), (3000, 2)
    found = recogniser.find([Image.new("RGB", size, "red") for size in sizes], min_score=0)
    assert [item.objects for item in found] == [[], [], []]


def test_small_objects_in_a_crowded_large_photo_are_each_counted_once(
    stand_ins, write_scenes, paint_discs, teach_options, tmp_path
):
    layout = {"size": (1280, 960), "radius": 14}
    examples = [[("red", 100, 100), ("red", 700, 500)]]
    taught = Recogniser.teach(write_scenes(tmp_path, examples, **layout), **teach_options)
    discs = [("red", 30 + 49 * x, 30 + 47 * y) for x in range(26) for y in range(20)]
    [found] = taught.find(paint_discs(discs, **layout))
    assert (found.counts, found.reached_limit) == ({"red": 520}, False)


@pytest.mark.parametrize("size", [(960, 1280), (100, 9000), (5000, 333)])
def test_tiles_cover_the_photo(size):
    covered = np.zeros(size, bool)
    for x0, y0, x1, y1 in tiles(*size, zoom=4):
        assert x1 <= size[1] and y1 <= size[0]
        covered[y0:y1, x0:x1] = True
    assert covered.all()


def test_the_same_scene_in_more_detail_needs_no_tiles(recogniser, paint_discs, monkeypatch):
    monkeypatch.setattr(guided, "tiles", lambda *_: pytest.fail("It was searched in tiles."))
    photo = paint_discs([("red", 60, 50), ("blue", 150, 120)]).resize((3200, 2400))
    [found] = recogniser.find(photo)
    assert found.counts == {"red": 1, "blue": 1}


@pytest.mark.parametrize("limit", [(guided, "MAX_FINDS"), (search, "MAX_ROUNDS")])
def test_a_limit_is_reported(recogniser, paint_discs, limit, monkeypatch, caplog):
    monkeypatch.setattr(*limit, 1)
    discs = [("red", 30 + 60 * x, 40 + 70 * y) for x in range(5) for y in range(3)]
    [found] = recogniser.find(paint_discs(discs))
    assert found.reached_limit
    assert "may hold more objects" in caplog.text


def test_classes_are_added_and_edited_without_the_old_photos(
    recogniser, write_scenes, paint_discs, tmp_path
):
    recogniser.add(write_scenes(tmp_path, [[("green", 80, 80), ("green", 200, 150)]]))
    recogniser.edit(rename={"red": "ruby"}, remove_classes=["blue"])
    recogniser.save(tmp_path / "edited.safetensors")
    photo = paint_discs([("red", 60, 50), ("blue", 150, 120), ("green", 250, 180)])
    [found] = Recogniser.load(tmp_path / "edited.safetensors").find(photo)
    assert found.counts == {"ruby": 1, "green": 1}
    assert [found] == recogniser.find(photo)


def test_close_ups_of_one_class_are_enough(stand_ins, paint_discs, teach_options):
    close_ups = [paint_discs([("red", 50, 50)], (100, 100), radius) for radius in (36, 40, 44)]
    taught = Recogniser.teach({"red": close_ups}, **teach_options)
    [found] = taught.find(paint_discs([("red", 60, 50), ("blue", 150, 120)]))
    assert [item.box for item in found.objects] == [pytest.approx([40, 30, 40, 40], abs=2)]


def test_a_users_mask_says_which_pixels_are_the_example(recogniser, paint_discs):
    photo = Photo((240, 320), lambda _: paint_discs([("red", 60, 50)]))
    corner = torch.zeros(240, 320)
    corner[:20, :20] = 1
    encoders, box = recogniser.proposal_generator().encoders, torch.tensor([[0.0, 0, 120, 100]])
    outlined = finder.describe_examples(encoders, photo, box + torch.tensor([35, 25, -35, -25]))
    masked = finder.describe_examples(encoders, photo, box, lambda _: corner)
    assert outlined.colours[0, 1] > 1  # red
    assert masked.colours[0, 1].abs() < 0.1  # grey


def test_only_the_first_examples_of_a_class_are_outlined(
    stand_ins, write_scenes, teach_options, tmp_path, monkeypatch
):
    monkeypatch.setattr(finder, "MAX_PER_CLASS", 1)
    scene = [("red", 60, 50), ("red", 200, 150), ("blue", 60, 180)]
    taught = Recogniser.teach(write_scenes(tmp_path, [scene]), **teach_options)
    assert taught.examples.tensors[finder.IS_USED].tolist() == [True, False, True]
    assert taught.find(tmp_path / "0.png")[0].counts == {"red": 2, "blue": 1}
    taught.edit(remove=[taught.examples.items[0].id])
    with pytest.raises(UserError, match="none of those in red"):
        taught.find(tmp_path / "0.png")


@pytest.mark.parametrize("damage", ["weights", "rows"])
def test_a_damaged_finder_is_named(recogniser, paint_discs, damage):
    if damage == "weights":
        recogniser.parts["finder"].tensors["segmenter.tolerance"] = torch.tensor(torch.nan)
    else:
        del recogniser.examples.tensors["finder.shapes"]
    with pytest.raises(UserError, match="damaged"):
        recogniser.find(paint_discs([]))
