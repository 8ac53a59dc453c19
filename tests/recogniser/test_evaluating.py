import json
import shutil
from pathlib import Path

import pytest
from sklearn.metrics import accuracy_score, confusion_matrix, recall_score

from adefs_d2 import Recogniser

CASES = Path(__file__).parents[1] / "fixtures/cases"
pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def test_the_figures_agree_with_scikit_learn(adefs, configs, paint):
    paint("blue").save("blue.png")
    taught = {"<b>red": paint("red"), "blue": "blue.png", "unseen": paint("red").rotate(45)}
    Recogniser.teach(taught, config=configs["region"]).save("r")
    held = {"<B>RED": "red red red blue green", "blue": "blue red", "other": "green blue"}
    for name, colours in held.items():
        Path("held", name).mkdir(parents=True)
        for seed, colour in enumerate(colours.split(), 1):
            paint(colour, seed).save(f"held/{name}/{seed}.png")
    paint("blue").save("held/blue/taught.png")
    threshold = "--unknown-below", 0.5
    outputs = "--output", "e.json", "--output", "e.html"
    status, table, _ = adefs("evaluate", "r", "held", *outputs, *threshold)
    found = json.loads(Path("e.json").read_text())
    assert json.loads(adefs("evaluate", "r", "held", "--json", *threshold)[1]) == found

    Path("held/blue/taught.png").unlink()
    said = Recogniser.load("r").predict(sorted(Path("held").glob("*/*")), unknown_below=0.5)
    truth = [Path(item.image).parent.name.lower() for item in said]
    labels, names = [item.label or "?" for item in said], ["<b>red", "blue", "other", "unseen"]
    assert (status, found["objects"], found["taught_photos"]) == (0, 7, 1)
    assert found["accuracy"] == accuracy_score(truth[:7], labels[:7]) == 4 / 7
    recalls = recall_score(truth, labels, labels=names[:2], average=None)
    assert [found["classes"][name]["accuracy"] for name in names[:2]] == recalls.tolist()
    assert found["mean_class_accuracy"] == pytest.approx(recalls.mean())
    assert found["classes"]["unseen"]["accuracy"] is None
    assert found["known_called_unknown"] == labels[:7].count("?") == 1
    assert (found["strangers"], found["strangers_called_unknown"]) == (2, 1)
    matrix = confusion_matrix(truth, labels, labels=names)
    assert sum(item["count"] for item in found["confusions"]) == matrix.sum() - matrix.trace()
    for item in found["confusions"]:
        assert item["count"] == matrix[names.index(item["truth"]), names.index(item["label"])]

    assert "Accuracy: 57.1% (4 of 7)" in table
    page = Path("e.html").read_text()
    assert page.count('src="data:image/jpeg') == len(found["mistakes"]) == 4
    assert ("<b>" not in page, "&lt;b&gt;red taken for blue: 1" in page) == (True, True)


def test_an_export_is_taught_from_train_and_evaluated_on_the_rest(teach, adefs, caplog):
    export = shutil.copytree(CASES / "split_folders_become_classes/export", Path("export"))
    teach(export, "--output", "r")
    found = json.loads(adefs("evaluate", "r", export, "--json")[1])
    assert found["objects"] + 2 * found["taught_photos"] == 8
    assert "Evaluating on valid and test" in caplog.text
    Path("old.json").touch()
    for message, arguments in {
        "All 2 labelled photos were taught": [export / "train"],
        "must end in .json or .html": [export, "--output", "e.txt"],
        "--overwrite": [export, "--output", "old.json"],
    }.items():
        status, _, printed = adefs("evaluate", "r", *arguments)
        assert (status, message in printed) == (2, True), printed
