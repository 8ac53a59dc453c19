import csv
import json
from pathlib import Path

import pytest
from pycocotools.coco import COCO

from adefs_d2.recogniser import predictor
from adefs_d2.sources import open_photos

FORMAT_1 = Path(__file__).parents[1] / "fixtures/v1/recogniser.safetensors"


def test_a_coco_input_keeps_its_ids_and_needs_no_annotations(adefs, finder_file, photos, tmp_path):
    (listed := tmp_path / "list.json").write_text(
        json.dumps({"images": json.loads(photos.read_text())["images"]})
    )
    output, counts, pictures = (tmp_path / name for name in ("found.json", "n.csv", "drawn"))
    options = "--output", output, "--counts", counts, "--pictures", pictures
    status, printed, _ = adefs("find", finder_file, listed, "--images", photos.parent, *options)
    assert status == 0
    assert "0.png: 2 red, 1 blue\n" in printed and "2.png: nothing found\n" in printed
    assert "In all (photos: 3): 2 blue, 2 red" in printed
    found = COCO(output)
    assert [len(found.imgToAnns[number]) for number in (70, 71, 72)] == [3, 1, 0]
    assert all(item["score"] > 0.3 and found.annToMask(item).any() for item in found.anns.values())
    rows = [row[1:] for row in csv.reader(counts.read_text().splitlines())]
    assert rows == [["blue", "red"], ["1", "2"], ["1", "0"], ["0", "0"]]
    assert len(list(pictures.iterdir())) == 3


@pytest.mark.parametrize("format", ["yolo", "voc", "labelme"])
def test_label_formats_read_back(adefs, finder_file, photos, tmp_path, format):
    options = "--output", tmp_path / "out", "--format", format
    assert adefs("find", finder_file, photos.with_name("1.png"), *options)[0] == 0
    [image] = open_photos(tmp_path / "out", "predict").read_all()
    assert [item.name for item in image.segments] == ["blue"]
    assert image.segments[0].box == pytest.approx((77, 77, 44, 44), abs=6)


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_row_for_each_find(adefs, finder_file, photos, tmp_path, suffix):
    output = tmp_path / f"found.{suffix}"
    assert adefs("find", finder_file, photos.with_name("0.png"), "--output", output)[0] == 0
    lines = output.read_text().splitlines()
    rows = csv.DictReader(lines) if suffix == "csv" else map(json.loads, lines)
    assert sorted(row["label"] for row in rows) == ["blue", "red", "red"]


def test_min_score_overrides_the_threshold(adefs, finder_file, photos):
    printed = adefs("find", finder_file, photos.with_name("0.png"), "--min-score", 1)[1]
    assert "nothing found" in printed


def test_a_damaged_photo_loses_no_other_result(adefs, finder_file, photos, tmp_path):
    broken = photos.with_name("0.png")
    broken.write_bytes(broken.read_bytes()[:5000])
    status, _, message = adefs("find", finder_file, photos, "--output", tmp_path / "found.json")
    assert status == 2 and "0.png" in message
    assert len(COCO(tmp_path / "found.json").anns) == 1


def test_an_interrupted_run_goes_on(adefs, finder_file, photos, tmp_path, monkeypatch):
    seen, find_in_photo = [], predictor.find_in_photo

    def interrupted_once(model, generator, image, threshold):
        seen.append(image.file_name)
        if len(seen) == 2:
            raise KeyboardInterrupt
        return find_in_photo(model, generator, image, threshold)

    monkeypatch.setattr(predictor, "find_in_photo", interrupted_once)
    command = "find", finder_file, photos, "--output", tmp_path / "found.json"
    assert adefs(*command)[0] == 130
    assert "2 blue, 2 red" in adefs(*command)[1]
    assert seen == ["0.png", "1.png", "1.png", "2.png"]


def test_the_results_of_shards_can_be_joined(adefs, finder_file, photos):
    folder = photos.parent
    outputs = "--output", folder / "found.json", "--counts", folder / "n.csv"
    for shard in ("1/4", "2/4", "3/4", "4/4"):
        assert adefs("find", finder_file, folder, *outputs, "--shard", shard)[0] == 0
    parts = [json.loads(path.read_text()) for path in sorted(folder.glob("found.*"))]
    joined = COCO()
    joined.dataset = parts[0] | {
        key: [item for part in parts for item in part[key]] for key in ("images", "annotations")
    }
    joined.createIndex()
    assert all(part["categories"] == parts[0]["categories"] for part in parts)
    assert ([len(joined.imgToAnns[n]) for n in joined.imgs], len(joined.anns)) == ([3, 1, 0], 4)
    assert list(joined.imgs) == [70, 71, 72]
    assert [len(path.read_text().splitlines()) for path in sorted(folder.glob("n.*"))] == [
        2,
        2,
        2,
        1,
    ]


def test_two_devices_find_what_one_does(adefs, finder_file, photos, tmp_path):
    output, runs = tmp_path / "found.jsonl", []
    for device in ("cpu", "cpu,cpu"):
        options = "--output", output, "--overwrite", "--device", device
        runs.append((adefs("find", finder_file, photos, *options)[:2], output.read_text()))
    assert runs[0] == runs[1]
    assert len(runs[0][1].splitlines()) == 4


def test_a_file_of_format_1_is_told_to_be_taught_again(adefs, photos):
    status, _, message = adefs("find", FORMAT_1, photos)
    assert status == 2 and "Teach it again" in message


def test_evaluate_scores_finding_too(adefs, finder_file, photos, tmp_path):
    content = json.loads(photos.read_text())
    content["annotations"][0]["bbox"][:2] = 200, 20  # so one miss and one false find
    photos.write_text(json.dumps(content))
    page = tmp_path / "page.html"
    status, printed, _ = adefs("evaluate", finder_file, photos, "--json", "--output", page)
    scores = json.loads(printed)["finding"]
    assert (status, scores["precision"], scores["recall"]) == (0, 0.75, 0.75)
    assert (scores["counting_error"], scores["empty_photos_with_finds"]) == (0, 0)
    assert "Misses: 1" in page.read_text() and "False finds: 1" in page.read_text()
    assert (
        json.loads(adefs("evaluate", finder_file, photos, "--json", "--no-find")[1])["finding"]
        is None
    )


def test_a_checkpoints_heads_describe_a_photo_without_boxes(adefs, stand_ins, tiny_run, photos):
    photo, checkpoint = photos.with_name("1.png"), tiny_run / "model_final.pth"
    status, printed, _ = adefs("find", checkpoint, photo, "--min-score", 0)
    assert status == 0
    assert "[79, 79, 40, 40]" in printed and "attributes:" in printed
