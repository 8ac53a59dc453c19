import json

import numpy as np
import onnxruntime
import pytest
import torch

import adefs_d2
from adefs_d2 import Recogniser
from adefs_d2.recogniser.predictor import load_checkpoint


@pytest.mark.parametrize("model", ["image", "image_vit", "region", "region_box", "region_vit"])
def test_onnxruntime_gives_the_same_predictions(model, configs, paint, adefs, tmp_path):
    rng = np.random.default_rng(0)

    def blotches(height, width):
        pixels = rng.integers(0, 256, (height // 9 + 1, width // 9 + 1, 3), dtype=np.uint8)
        return pixels.repeat(9, axis=0).repeat(9, axis=1)[:height, :width]

    images = {label: [blotches(40, 50) for _ in range(3)] for label in ("é", "<b>", "c")}
    taught = Recogniser.teach(images, config=configs[model])
    generator = torch.Generator().manual_seed(0)
    for name, tensor in taught.encoder.model.state_dict().items():
        if name.endswith(("running_mean", "bias")):  # zeros would hide a wrong folding
            tensor.normal_(0, 0.02, generator=generator)
    taught.save(tmp_path / "r")
    status, printed, _ = adefs("export", tmp_path / "r", "--output", tmp_path / "r.onnx")
    assert (status, printed) == (0, f"Wrote {tmp_path / 'r.onnx'}\n")
    assert adefs_d2.__path__[0].encode() not in (tmp_path / "r.onnx").read_bytes()
    session = onnxruntime.InferenceSession(tmp_path / "r.onnx")
    labels = json.loads(session.get_modelmeta().custom_metadata_map["labels"])
    assert labels == ["é", "<b>", "c"]

    seen = []
    for height, width, count in [(64, 64, 1), (23, 31, 2), (333, 190, 11), (40, 1700, 3)]:
        image, sides = blotches(height, width), np.array([width, height])
        boxes = rng.integers(4, np.tile(sides // 2, 2), (count, 4))
        boxes[0] = 0, 0, width, height
        inputs = {"image": image, "boxes": boxes.astype(np.float32)}
        probabilities, familiarity = session.run(None, inputs)
        expected = taught.predict(image, boxes)
        for row, prediction in zip(probabilities, expected, strict=True):
            chances = {guess.label: guess.probability for guess in prediction.top}
            assert dict(zip(labels, row, strict=True)) == pytest.approx(chances, abs=2e-3)
        assert familiarity == pytest.approx([item.familiarity for item in expected], abs=2e-3)
        seen += probabilities.max(axis=1).tolist()
    assert min(seen) < 0.9  # saturated scores would agree whatever the graph did


def test_the_finetuned_model_exports(tiny_run, paint, adefs, tmp_path):
    path, image = tiny_run / "model_fewshot.pth", np.array(paint("red"))
    assert adefs("export", path, "--output", tmp_path / "f.onnx")[0] == 0
    assert "--overwrite" in adefs("export", path, "--output", tmp_path / "f.onnx")[2]
    inputs = {"image": image, "boxes": np.float32([[5, 9, 40, 30]])}
    probabilities, familiarity = onnxruntime.InferenceSession(tmp_path / "f.onnx").run(None, inputs)
    (expected,) = load_checkpoint(path, None).predict(image, inputs["boxes"])
    assert probabilities.max() == pytest.approx(expected.probability, abs=1e-4)
    assert familiarity.tolist() == pytest.approx([expected.familiarity], abs=1e-3)
    assert expected.familiarity < 0.99
