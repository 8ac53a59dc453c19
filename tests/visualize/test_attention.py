import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.engine.checkpoints import read_checkpoint
from adefs_d2.engine.curriculum import train
from adefs_d2.engine.weights import load_model
from adefs_d2.fewshot.extraction import extract
from adefs_d2.visualize.attention import GAP, GROUP_GAP, TILE, describe, draw_episode, explain
from adefs_d2.visualize.drawing import with_heat

SMALL = (
    *("INPUT.REGION.SIZE", 48, "DATALOADER.NUM_WORKERS", 0, "FEWSHOT.HOOK", False),
    *("EPISODES.WAYS", 3, "EPISODES.QUERIES", 2, "EPISODES.PER_BATCH", 1, "SOLVER.MAX_ITER", 5),
)
MODELS = {
    "ProtoNet": ("MODEL.AGAM.ENABLED", False),
    "ProtoNet + AGAM": (),
    "RelationNet + AGAM, no alignment": (
        *("EPISODES.HEAD", "relation", "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION", 2),
        *("MODEL.AGAM.CHANNEL_WEIGHT", 0, "MODEL.AGAM.SPATIAL_WEIGHT", 0),
    ),
}


@pytest.fixture(scope="module")
def checkpoints(tiny_config):
    paths = {}
    for name, settings in MODELS.items():
        train(cfg := tiny_config(*SMALL, *settings, file="configs/agam/cub_conv4_protonet.yaml"))
        paths[name] = Path(cfg.OUTPUT_DIR) / "model_final.pth"
    return paths


def test_models_are_named_after_their_settings(checkpoints):
    assert [describe(read_checkpoint(path).config()) for path in checkpoints.values()] == [*MODELS]


@pytest.mark.parametrize("name", ["ProtoNet", "ProtoNet + AGAM"])
def test_grad_cam_equals_its_closed_form_on_evaluations_embeddings(
    name, checkpoints, benchmark_folder
):
    cfg, model, _ = load_model(read_checkpoint(checkpoints[name]).config())
    benchmark, shots = Benchmark(benchmark_folder), 2
    episode = draw_episode(benchmark, "novel_test", ways=3, examples=shots + 2, seed=0)
    found = explain(model, benchmark, episode, shots)

    embeddings = extract(cfg, model, benchmark, np.sort(episode.ravel()))
    rows = torch.from_numpy(np.searchsorted(embeddings.regions, episode))
    prototypes = embeddings.support[rows[:, :shots]].mean(dim=1)
    for number, query in enumerate(embeddings.query[rows[:, shots:].flatten()]):
        label, scores = number // 2, -(query - prototypes).square().sum(dim=1)
        others = torch.arange(3) != label
        gradient = 2 * (prototypes[label] - scores[others].softmax(dim=0) @ prototypes[others])
        weights = gradient.view(64, 9).mean(dim=1)
        expected = (weights @ query.view(64, 9)).relu().view(3, 3)
        np.testing.assert_allclose(found.grad_cam[number], expected, rtol=1e-2, atol=1e-4)
        assert found.guesses[number] == scores.argmax()
    assert found.grad_cam.any()
    assert found.attention is None if name == "ProtoNet" else found.attention.shape == (6, 3, 3)


def test_heat_lies_on_its_cell_inside_its_box():
    heat = np.zeros((4, 4))
    heat[0, 3] = 1
    grey = Image.new("RGB", (100, 100), (90, 90, 90))
    pixels = np.asarray(with_heat(grey, heat, (-20, 40, 60, 120))).sum(axis=2)
    y, x = np.unravel_index(pixels.argmax(), pixels.shape)
    assert 40 <= y < 60 and 40 <= x < 60
    assert (pixels[:40] == 270).all() and (pixels[:, 60:] == 270).all()


def test_each_checkpoint_adds_columns_for_the_same_episode(adefs, checkpoints, tmp_path):
    def draw(paths, *options):
        assert adefs("attention", *paths, "--output", tmp_path / "a.png", *options)[0] == 0
        return np.array(Image.open(tmp_path / "a.png"))

    paths = list(checkpoints.values())
    one, three = draw(paths[:1]), draw(paths)
    assert three.shape[1] - one.shape[1] == 2 * (2 * TILE + GAP + GROUP_GAP)
    assert np.array_equal(three[: 3 * TILE, : one.shape[1]], one[: 3 * TILE])
    assert not np.array_equal(draw(paths[:1], "--seed", 1)[TILE:], one[TILE:])
    assert draw(paths[:1], "--queries", 2, "--shots", 2).shape[0] > one.shape[0] + 3 * TILE


def test_mistakes_end_in_one_message(adefs, checkpoints, tiny_run, benchmark_folder, tmp_path):
    document = json.loads((benchmark_folder / "annotations.json").read_text())
    document["attribute_names"].reverse()
    (tmp_path / "annotations.json").write_text(json.dumps(document))
    other = ["--benchmark", tmp_path, "--images", Benchmark(benchmark_folder).image_root]
    agam, output = checkpoints["ProtoNet + AGAM"], tmp_path / "a.png"
    for arguments, message in [
        ([tiny_run / "model_final.pth"], "not trained on episodes"),
        ([tmp_path / "none.pth"], "does not exist"),
        ([agam, "--ways", 50], "--ways"),
        ([agam, "--queries", 1000], "at most 100 queries"),
        ([agam, "--output", tmp_path / "a.pdf"], ".png"),
        ([agam, *other], "other attributes"),
    ]:
        status, _, error = adefs("attention", "--output", output, *arguments)
        assert status == 2 and message in error
    assert not output.exists()
