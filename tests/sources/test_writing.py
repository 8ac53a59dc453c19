"""Results in each format, read back by other libraries and by our readers; and the journal."""

import multiprocessing
import os
import signal
import time
import tracemalloc

import numpy as np
import pytest
from globox import Annotation, AnnotationSet
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from adefs_d2.common.errors import UserError
from adefs_d2.sources import (
    LabelledImage,
    check_label_output,
    detection,
    open_journal,
    open_photos,
    output_format,
    write_labels,
)

CLASSES = ["no", "<b>&椅"]
FOUND = [detection(CLASSES[1], (10, 5, 30, 20), 0.75), detection("no", (0, 0, 80, 60), 0.5)]
OUTPUTS = {"coco": "out.json", "yolo": "out", "voc": "out", "labelme": "out"}


@pytest.fixture
def photos(tmp_path, save_image):
    """Two of them have one name, and one is turned."""
    save_image(tmp_path / "photos/a.jpg", size=(60, 80), orientation=6)
    save_image(tmp_path / "photos/day2/a.png")
    save_image(tmp_path / "photos/empty.png", orientation=3)
    return open_photos(tmp_path / "photos", "find")


def write(photos, output, format, found=FOUND):
    results = (i.with_segments([] if "empty" in i.file_name else found) for i in photos.stream())
    write_labels(output, format, results, CLASSES)


def read_with_globox(output, format):
    if format == "coco":
        return AnnotationSet.from_coco(output)
    if format == "voc":
        return AnnotationSet.from_pascal_voc(output / "Annotations")
    if format == "labelme":
        return AnnotationSet.from_labelme(output)
    files = sorted((output / "labels").iterdir())
    found = AnnotationSet(Annotation.from_yolo_v5(file, image_size=(80, 60)) for file in files)
    names = (output / "classes.txt").read_text().splitlines()
    return found.map_labels({str(number): name for number, name in enumerate(names)})


@pytest.mark.parametrize("format", OUTPUTS)
def test_boxes_read_back(photos, tmp_path, format):
    write(photos, output := tmp_path / OUTPUTS[format], format)
    theirs = read_with_globox(output, format)
    first = 1 if format == "voc" else 0  # globox leaves VOC's corners counted from 1
    expected = [(CLASSES[1], (10 + first, 5 + first, 40, 25)), ("no", (first, first, 80, 60))]
    assert len(theirs) == 3
    assert [(box.label, tuple(map(round, box.ltrb))) for box in theirs.all_boxes] == expected * 2
    ours = [image for image in open_photos(output, "evaluate").read_all() if image.segments]
    assert [image.source.resolve().suffix for image in ours] == [".jpg", ".png"]
    for image in ours:
        assert [(s.name, s.box) for s in image.segments] == [(s.name, s.box) for s in FOUND]


@pytest.mark.parametrize("format", ["coco", "yolo", "labelme"])
def test_a_mask_in_pieces_reads_back(photos, tmp_path, format):
    rows, columns = np.mgrid[:60, :80]
    pixels = np.asfortranarray(np.hypot(rows - 25, columns - 25) < 15, np.uint8)
    pixels[40:55, 50:75] = pixels[2:9, 60:70] = 1
    mask = coco_mask.encode(pixels)
    found = [detection("no", coco_mask.toBbox(mask), 0.5, mask["counts"].decode())]
    write(photos, output := tmp_path / OUTPUTS[format], format, found)
    [segment] = open_photos(output, "teach").read_all()[0].segments
    assert segment.box == found[0].box
    assert coco_mask.iou([{"size": [60, 80], "counts": segment.mask}], [mask], [0]) > 0.97
    if format == "coco":
        dataset = COCO(output)
        assert (dataset.annToMask(dataset.anns[1]) == pixels).all()
        assert dataset.anns[1]["score"] == 0.5


def test_coco_keeps_ids_and_never_repeats_one(tmp_path):
    images = [LabelledImage("a.jpg", 60, 80, segments=FOUND, id=n) for n in (2, None, None, 2, 0)]
    write_labels(output := tmp_path / "x.json", "coco", images, CLASSES, {"NO": 7})
    dataset = COCO(output)
    assert (list(dataset.imgs), len(dataset.anns)) == ([2, 1, 3, 4, 0], 10)
    assert {key: item["name"] for key, item in dataset.cats.items()} == {7: "no", 8: CLASSES[1]}


def test_memory_does_not_grow_with_the_photos(tmp_path):
    def peak(count):
        images = (LabelledImage(f"{n}.jpg", 60, 80, segments=FOUND) for n in range(count))
        tracemalloc.start()
        write_labels(tmp_path / "x.json", "coco", images, CLASSES)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(4000) < peak(1000) + 20_000


def test_a_failure_keeps_the_old_folder(photos, tmp_path):
    write(photos, output := tmp_path / "out", "yolo")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(KeyError):
        write(photos, output, "yolo", [detection("unlisted", (0, 0, 5, 5))])
    assert sorted(tmp_path.rglob("*")) == before
    write(photos, output, "voc")
    assert not (output / "labels").exists()


def test_the_users_files_are_never_replaced(photos, tmp_path):
    with pytest.raises(UserError, match="adefs did not write"):
        check_label_output(tmp_path / "photos", "labelme", overwrite=True)
    write(photos, output := tmp_path / "out", "labelme")
    with pytest.raises(UserError, match="--overwrite"):
        check_label_output(output, "labelme", overwrite=False)
    time.sleep(0.02)  # file times advance in ticks
    Image.new("L", (4, 4)).save(output / "mine.png")
    with pytest.raises(UserError, match=r"would delete .*mine\.png"):
        check_label_output(output, "labelme", overwrite=True)


def test_the_format_comes_from_the_flag_or_the_suffix(tmp_path):
    assert (output_format(tmp_path / "a.JSON"), output_format(tmp_path, "voc")) == ("coco", "voc")
    with pytest.raises(UserError, match="coco, labelme, voc, yolo"):
        output_format(tmp_path / "a")


def run(photos, output, job, stop_after=None):
    """Returns the names of the photos that were worked on, and the journal's results."""
    worked = []
    with open_journal(output, job) as journal:
        for image in journal.pending(photos):
            if len(worked) == stop_after:
                os.kill(os.getpid(), signal.SIGKILL)
            journal.add(image.with_segments(FOUND), {"width": image.width})
            worked.append(image.file_name)
        assert {extra["width"] for extra in journal.extras()} == {80}
        return worked, list(journal)


def in_another_process(work):
    (process := multiprocessing.get_context("fork").Process(target=work)).start()
    process.join()
    return process.exitcode


@pytest.mark.parametrize(
    ("job", "changed", "again"),
    [(1, None, ["day2/a.png"]), (1, "a.jpg", ["a.jpg", "day2/a.png"]), (2, None, None)],
)
def test_a_killed_run_goes_on(photos, tmp_path, save_image, job, changed, again):
    output, every = tmp_path / "out.json", ["a.jpg", "empty.png", "day2/a.png"]
    assert in_another_process(lambda: run(photos, output, {"model": 1}, 2)) == -signal.SIGKILL
    if changed:
        save_image(tmp_path / "photos" / changed)
    worked, results = run(photos, output, {"model": job})
    assert worked == (again or every)
    assert [(image.source, image.segments, extra) for image, extra in results] == [
        (tmp_path / "photos" / name, FOUND, {"width": 80}) for name in every
    ]
    assert list(tmp_path.iterdir()) == [tmp_path / "photos"]


def test_a_second_process_on_one_output_is_refused(photos, tmp_path):
    def expect_refusal():
        with pytest.raises(UserError, match="Another process"):
            run(photos, tmp_path / "out.json", {})

    with open_journal(tmp_path / "out.json", {}):
        assert in_another_process(expect_refusal) == 0


@pytest.mark.parametrize("format", OUTPUTS)
def test_results_among_the_photos_never_become_inputs(photos, tmp_path, format):
    write(photos, tmp_path / "photos" / OUTPUTS[format], format)
    images = open_photos(tmp_path / "photos", "predict").read_all()
    assert [image.is_whole for image in images] == [True] * 3
