"""Each labelling tool's way of writing the same objects."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from adefs_d2.common.errors import UserError
from adefs_d2.sources import open_photos

BOX = (10, 5, 30, 20)
RECTANGLE = np.zeros((60, 80), np.uint8)
RECTANGLE[5:25, 10:40] = 1
YOLO_BOX = "0.3125 0.25 0.375 0.333333"
YOLO_POLYGON = "0.125 0.083333 0.5 0.083333 0.5 0.416667 0.125 0.416667"
POINTS = [[10, 5], [40, 5], [40, 25], [10, 25]]


def voc(body="", corners=(11, 6, 40, 25), head=""):
    tags = zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
    box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
    item = f"<object><name>cat</name>{body}<bndbox>{box}</bndbox></object>"
    return f"<annotation>{head}{item}</annotation>"


def labelme(*shapes, **fields):
    shapes = [{"label": "cat", **shape} for shape in shapes]
    return json.dumps({"shapes": shapes, "imagePath": "a.jpg", **fields})


def cvat(body):
    return f'<annotations><image name="a.jpg" width="80" height="60">{body}</image></annotations>'


def png(pixels):
    Image.fromarray(pixels).save(stream := io.BytesIO(), "PNG")
    return base64.b64encode(stream.getvalue()).decode()


@pytest.fixture
def export(tmp_path, save_image):
    """Writes label files beside an 80x60 a.jpg, and opens the folder."""

    def write(files, purpose="teach", image="a.jpg"):
        if image:
            save_image(tmp_path / image)
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return open_photos(tmp_path, purpose)

    return write


STALE = "<filename>old.png</filename><size><width>0</width><height>0</height></size>"
BOXES = {
    "voc": {"a.xml": voc()},
    "voc, stale": {"Annotations/a.xml": voc(head=STALE)},
    "voc, renamed": {"b.xml": voc(head="<filename>A.JPG</filename>")},
    "voc, with a part": {"a.xml": voc("<part><name>ear</name><bndbox/></part>")},
    "voc, decimal commas": {"a.xml": voc(corners=("11,0", "6,0", "40,0", "25,0"))},
    "yolo": {"a.txt": f"1 {YOLO_BOX}", "classes.txt": "dog\ncat\n"},
    "yolo, mapping": {"labels/a.txt": f"\ufeff7 {YOLO_BOX} 0.9\r\n", "d.yml": "names:\n  7: cat"},
    "yolo, label studio": {
        "labels/a.txt": f"0 {YOLO_BOX}",
        "classes.txt": "cat",
        "notes.json": '{"categories": [{"id": 0, "name": "cat"}]}',
    },
    "yolo, darknet": {"a.txt": f"0 {YOLO_BOX}".replace(".", ","), "obj.names": "cat"},
    "yolo, pose": {"a.txt": f"0 {YOLO_BOX} .2 .2 2", "data.yaml": "kpt_shape: 1\nnames: [cat]"},
    "labelme": {"a.json": labelme({"shape_type": "rectangle", "points": [[40, 5], [10, 25]]})},
    "x-anylabeling": {"a.json": labelme({"shape_type": "rotation", "points": POINTS})},
    "cvat": {"x.xml": cvat('<box label="cat" xtl="10" ytl="5" xbr="40" ybr="25"/>')},
    "cvat, turned": {
        "x.xml": cvat('<box label="cat" xtl="15" ytl="0" xbr="35" ybr="30" rotation="270"/>')
    },
    "csv, corners": {
        "x.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,80,60,cat,10,5,40,25"
    },
    "csv, sizes": {"x.csv": "Image Name;Label;X;Y;Width;Height\nC:\\x\\a.jpg;cat;10,0;5;30;20"},
    "csv, centres": {"x.csv": "image_id,class,cx,cy,w,h\na,cat,25,15,30,20"},
}
MASKS = {
    "yolo": {"a.txt": f"0 {YOLO_POLYGON}", "data.yaml": "names: [cat]"},
    "labelme": {"a.json": labelme({"points": POINTS})},
    "labelme, in pieces": {
        "a.json": labelme(
            {"points": [[10, 5], [20, 5], [20, 25], [10, 25]], "group_id": 1},
            {"points": [[20, 5], [40, 5], [40, 25], [20, 25]], "group_id": 1},
        )
    },
    "labelme, painted": {
        "a.json": labelme(
            {"shape_type": "mask", "points": POINTS[::2], "mask": png(RECTANGLE[5:25, 10:45] * 255)}
        )
    },
    "cvat": {"x.xml": cvat('<polygon label="cat" points="10,5;40,5;40,25;10,25"/>')},
    "cvat, painted": {
        "x.xml": cvat('<mask label="cat" rle="30, 600" left="10" top="4" width="30" height="21"/>')
    },
    "roboflow's voc": {
        "a.xml": voc(
            "<polygon>"
            + "".join(f"<x{n}>{x}</x{n}><y{n}>{y}</y{n}>" for n, (x, y) in enumerate(POINTS))
            + "</polygon>"
        )
    },
}


@pytest.mark.parametrize("files", BOXES.values(), ids=BOXES)
def test_boxes(export, files):
    [image] = export(files).read_all()
    assert [(item.name, item.box, item.mask) for item in image.segments] == [("cat", BOX, None)]


@pytest.mark.parametrize("files", MASKS.values(), ids=MASKS)
def test_masks(export, files):
    [image] = export(files).read_all()
    [segment] = image.segments
    assert (segment.name, segment.box) == ("cat", BOX)
    assert (coco_mask.decode({"size": [60, 80], "counts": segment.mask}) == RECTANGLE).all()


@pytest.mark.parametrize(
    "files",
    [
        {"a.json": labelme({"shape_type": "circle", "points": [[30, 30], [36, 38]]})},
        {"x.xml": cvat('<ellipse label="cat" cx="30" cy="30" rx="10" ry="10"/>')},
    ],
)
def test_circles(export, files):
    [segment] = export(files).read_all()[0].segments
    assert (segment.box, segment.area) == ((20, 20, 20, 20), pytest.approx(np.pi * 100, rel=0.02))


def test_a_video_track(export):
    box = '<box frame="{}" outside="{}" xtl="10" ytl="5" xbr="40" ybr="25"/>'.format
    text = f'<annotations><track label="cat">{box(3, 0)}{box(4, 1)}</track></annotations>'
    [image] = export({"x.xml": text}, image="images/frame_000003.PNG").read_all()
    assert [item.box for item in image.segments] == [BOX]


def test_labelme_may_hold_the_pixels(export, build, tmp_path):
    text = labelme({"points": POINTS}, imageData=png(RECTANGLE * 255))
    [image] = export({"a.json": text}, image=None).read_all()
    assert (np.asarray(image.read())[..., 0] == RECTANGLE * 255).all()
    [entry] = build.every_class(tmp_path)["images"]
    assert (build.output / "images" / entry["file_name"]).read_bytes() == image.source


def test_yolo_names_stay_text_and_an_absent_file_means_no_objects(export, save_image, tmp_path):
    save_image(tmp_path / "b.jpg")
    files = {"a.txt": f"0 {YOLO_BOX}\n1 {YOLO_BOX}", "data.yaml": "names: [no, 007]"}
    images = export(files, "evaluate").read_all()
    assert [[item.name for item in image.segments] for image in images] == [["no", "007"], []]


ONE_BAD = {
    "line 2: could not": {"a.txt": f"0 {YOLO_BOX}\n0 a b c d"},
    "line 2: it has no class": {"a.txt": f"0 {YOLO_BOX}\n5 {YOLO_BOX}", "classes.txt": "cat"},
    "line 3: a number is missing": {"x.csv": "file,name,x,y,w,h\na.jpg,c,10,5,30,20\na.jpg,c,1"},
    "thousands": {"x.csv": 'file,name,x,y,w,h\na.jpg,c,10,5,30,20\na.jpg,c,1,1,9,"1,234"'},
    "shape 1: it has too few": {"a.json": labelme({"points": []}, {"points": POINTS})},
    "points, lines": {"a.json": labelme({"points": POINTS}, {"points": [], "shape_type": "line"})},
    "object 1: a number is missing": {"a.xml": voc(head="<object><bndbox/></object>")},
    "label files without an image: 1": {"a.xml": voc(), "gone.xml": voc()},
}


@pytest.mark.parametrize("reason", ONE_BAD)
def test_what_is_left_out_is_named_and_costs_only_itself(export, reason):
    photos = export(ONE_BAD[reason])
    assert [item.box for image in photos.read_all() for item in image.segments] == [BOX]
    assert reason in "\n".join(photos.report())


def coco(*boxes):
    annotations = [{"image_id": 1, "category_id": 1, "bbox": box} for box in boxes]
    images, categories = [{"id": 1, "file_name": "a.jpg"}], [{"id": 1, "name": "cat"}]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


REFUSED = {
    "look like corners": {"x.json": coco([2, 2, 20, 20], [40, 30, 70, 55])},
    "look like fractions": {"x.json": coco([0.6, 0.6, 0.5, 0.5])},
    "for larger images": {"x.json": coco(*([x, 40, 30, 35] for x in range(40, 46)))},
    "look like pixels": {"a.txt": "0 25 15 30 20"},
    "corners, .*centre x": {"a.txt": "0 0.6 0.6 0.9 0.9"},
    "fractions.*xmin": {"a.xml": voc(corners=(0.1, 0.1, 0.5, 0.5))},
    "are inverted": {"x.csv": "file,name,x1,y1,x2,y2\na.jpg,c,40,30,9,9\na.jpg,c,30,30,9,9"},
    "several formats": {"a.xml": voc(), "x.json": coco(BOX)},
    "Both .*x.json and .*y.json": {"x.json": coco(BOX), "y.json": coco(BOX)},
    "a.xml is not complete": {"a.xml": voc()[:-5]},
    "annotations are for 160x120": {
        "a.json": labelme({"points": POINTS}, imageWidth=160, imageHeight=120)
    },
}


@pytest.mark.parametrize("reason", REFUSED)
def test_labels_that_would_mislead_are_refused(export, reason):
    with pytest.raises(UserError, match=reason):
        export(REFUSED[reason]).read_all()


def test_lists_of_names_give_the_splits(export, save_image, tmp_path):
    for name in "bc":
        save_image(tmp_path / f"x/VOC/JPEGImages/{name}.jpg")
    files = {f"x/VOC/Annotations/{name}.xml": voc() for name in "abc"}
    lists = {"train": "a", "val": "b", "trainval": "a\nb", "test": "c", "cat_train": "c 1"}
    files |= {f"x/VOC/ImageSets/Main/{name}.txt": text for name, text in lists.items()}

    def names(photos):
        return "".join(image.source.stem for image in photos.read_all())

    assert names(export(files, image="x/VOC/JPEGImages/a.jpg")) == "a"
    assert names(open_photos(tmp_path, "evaluate")) == "bc"
    assert names(open_photos(tmp_path / "x/VOC/ImageSets/Main/trainval.txt", "teach")) == "ab"


def test_ultralytics_layout_beside_another_format(export, save_image, tmp_path):
    save_image(tmp_path / "images/val/a.jpg")
    files = {"labels/train/a.txt": f"0 {YOLO_BOX}", "labels/val/a.txt": f"1 {YOLO_BOX}"}
    export(files | {"data.yaml": "names: [cat, dog]"}, image="images/train/a.jpg")
    [image] = open_photos(tmp_path / "images/val", "teach").read_all()
    assert (image.source.parent.name, image.segments[0].name) == ("val", "dog")
    (tmp_path / "a.xml").write_text(voc())
    [image] = open_photos(tmp_path / "data.yaml", "teach").read_all()
    assert (image.source.parent.name, image.segments[0].name) == ("train", "cat")
