from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from adefs_d2.visualize.drawing import (
    TINT,
    DrawnObject,
    Panel,
    class_colour,
    draw_label_map,
    draw_objects,
    font,
)
from adefs_d2.visualize.heads import RegionAnswer, Segmentation, draw_heads

BLACK = np.zeros((120, 160, 3), np.uint8)


def where(picture, colour):
    return (np.asarray(picture) == colour).all(axis=2)


@pytest.mark.parametrize("shrink", [1, 4])
def test_boxes_and_masks_lie_where_they_were_given(shrink):
    mask = np.zeros((60, 80), bool)
    mask[30:40, 25:45] = True
    item = DrawnObject("cat", 3, 0.5, (40, 50, 100, 90), mask, given_box=(30, 45, 120, 100))
    picture = draw_objects(BLACK[::shrink, ::shrink], [item], size=(120, 160), side=480)
    pixels = np.asarray(picture)
    assert picture.size == (480, 360) and not BLACK.any()
    columns = np.flatnonzero(where(picture, item.colour)[210])
    assert columns.tolist() == [120, 121, 150, 269, 298, 299]
    assert np.flatnonzero(where(picture, (255, 255, 255))[210]).tolist() == [90, 359]
    assert pixels[210, 210] == pytest.approx(TINT * np.array(item.colour), abs=1.5)
    assert not pixels[260, 210].any()


def test_a_small_mask_shows_on_a_large_one():
    small, large = np.zeros((2, 120, 160), bool)
    small[50:70, 70:90] = large[20:100, 20:140] = True
    picture = draw_objects(
        BLACK, [DrawnObject("a", 0, mask=small), DrawnObject("b", 1, mask=large)]
    )
    assert picture.getpixel((240, 180)) == pytest.approx(TINT * np.array(class_colour(0)), abs=1.5)


@pytest.mark.parametrize("box", [(90, 60, 120, 80), (-50, -50, 2, 2), (195, 145, 300, 300)])
def test_captions_stay_whole_and_apart(box):
    def area(box, count):
        panel = Panel(Image.new("RGB", (200, 150)))
        colours = [class_colour(number) for number in range(count)]
        shown = [colour for colour in colours if panel.caption(["cat", "cat"], colour, box)]
        return [ndimage.binary_fill_holes(where(panel.image, colour)).sum() for colour in shown]

    [two_lines] = area((80, 60, 120, 80), 1)
    areas = area(box, 12)
    assert areas[0] == two_lines and set(areas) <= {two_lines, two_lines / 2} and len(areas) < 12


def test_500_objects_leave_the_photo_visible_and_get_a_legend():
    corners = np.random.default_rng(0).uniform(0, 110, (500, 2))
    objects = [
        DrawnObject(f"class {n % 7}", n % 7, 0.5, (x, y, x + 3, y + 3), details=["long"] * 5)
        for n, (x, y) in enumerate(corners)
    ]
    picture = draw_objects(BLACK, objects, side=640)
    assert where(picture, (0, 0, 0))[:480].mean() > 0.8
    assert all(where(picture, class_colour(n))[480:].any() for n in range(7))


def test_a_label_map_names_only_what_it_paints():
    labels = np.repeat([[0, 1, 3, 255]], 2, axis=0)
    picture = draw_label_map(BLACK, labels, ["none", "sky", "sea", "sand"], background=0)
    assert [n for n in range(4) if where(picture, class_colour(n))[360:].any()] == [1, 3]
    assert picture.getpixel((60, 100)) == picture.getpixel((420, 100)) == (0, 0, 0)
    assert picture.getpixel((180, 100)) == pytest.approx(0.75 * np.array(class_colour(1)), abs=1.5)


def test_every_heads_answer_changes_the_picture():
    item = DrawnObject("cat", 0, 0.5, (40, 50, 100, 90), BLACK[..., 0] == 0, (30, 45, 120, 100))
    words = {"attributes": ["furry"], "hierarchy": ["animal", "feline"], "parts": ["tail"]}

    def draw(item=item, words=words, label=0, scene="garden"):
        segmentation = Segmentation(np.full((4, 4), label), ["grass", "sky"])
        regions = [RegionAnswer(item, words)]
        return draw_heads(BLACK, regions, segmentation=segmentation, scene=scene).tobytes()

    changes = {"name": "dog", "score": 0.6, "box": None, "mask": None, "given_box": None}
    pictures = [draw(), draw(label=1), draw(scene="street")]
    pictures += [draw(item=replace(item, **{key: value})) for key, value in changes.items()]
    pictures += [draw(words=words | {head: []}) for head in words]
    assert len(set(pictures)) == len(pictures)


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (900, 2)])
@pytest.mark.parametrize("name", ["", "a$_$\n{x} \udcff" + "椅子" * 500], ids=["empty", "awkward"])
def test_any_photo_and_name_give_a_picture_of_bounded_size(shape, name):
    regions = [RegionAnswer(DrawnObject(name, 1, box=(0, 0, 1, 1)), {name: [name] * 9})] * 14
    segmentation = Segmentation(np.zeros(shape, int), [name])
    pixels = np.zeros((*shape, 3), np.uint8)
    picture = draw_heads(pixels, regions, segmentation=segmentation, scene=name, title=name)
    assert max(picture.size) < 2200 and where(picture, class_colour(1)).any()


def test_the_font_has_accents():
    assert len({bytes(font(20).getmask(letter)) for letter in "eéřßжλ\U0010ffff"}) == 7
