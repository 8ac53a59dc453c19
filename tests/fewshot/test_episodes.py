import json
from pathlib import Path

import numpy as np
import pytest
import torch

from adefs_d2.benchmark.folder import Benchmark
from adefs_d2.data.samplers import Episodes
from adefs_d2.engine.checkpoints import read_checkpoint
from adefs_d2.engine.curriculum import train
from adefs_d2.engine.evaluate import finetune_and_evaluate
from adefs_d2.engine.weights import load_model
from adefs_d2.fewshot import episodes as episodes_module
from adefs_d2.fewshot.embeddings import Embeddings
from adefs_d2.fewshot.episodes import score_episodes
from adefs_d2.fewshot.evaluation import FewShotEvaluation
from adefs_d2.fewshot.extraction import extract
from adefs_d2.modeling.metric_heads import METRIC_HEADS

SHAPE, QUERIES = (4, 3, 3), 2
CONFIG = "configs/agam/cub_conv4_protonet.yaml"
SMALL = {
    "INPUT.REGION.SIZE": 32,
    "DATALOADER.NUM_WORKERS": 0,
    "EPISODES.WAYS": 3,
    "EPISODES.QUERIES": 2,
    "EPISODES.PER_BATCH": 1,
    "EPISODES.VAL_COUNT": 50,
    "EPISODES.TEST_COUNT": 50,
    "SOLVER.MAX_ITER": 2,
    "TEST.EVAL_PERIOD": 0,
}


@pytest.fixture(scope="module")
def small_config(tiny_config):
    def make(settings):
        words = [word for pair in (SMALL | settings).items() for word in pair]
        return tiny_config(*words, file=CONFIG)

    return make


def random_embeddings():
    torch.manual_seed(0)
    labels = np.arange(8).repeat(6)
    centres = torch.randn(8, np.prod(SHAPE))[labels]
    query, support = (centres + 2 * torch.randn_like(centres) for _ in range(2))
    return labels, Embeddings(np.arange(len(labels)), query, support)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(("ways", "shots"), [(3, 1), (7, 3)])
@pytest.mark.parametrize("name", METRIC_HEADS)
def test_batches_equal_a_loop_over_episodes(name, ways, shots, shared, monkeypatch):
    monkeypatch.setattr(episodes_module, "VALUES_AT_ONCE", 50_000 if name == "relation" else 1_200)
    monkeypatch.setattr(Embeddings, "worth_sharing", lambda *_: shared)
    labels, embeddings = random_embeddings()
    head = METRIC_HEADS[name](SHAPE)
    episodes = Episodes(labels, ways, shots + QUERIES, "test").draw(11, np.random.default_rng(0))
    expected = []
    for episode in episodes:
        support, ranks = embeddings.support[episode[:, :shots]], []
        for label, rows in enumerate(episode):
            for scores in head(support[None], embeddings.query[rows[shots:]][None])[0]:
                ranks.append(int((scores > scores[label]).sum()))
        expected.append([100 * np.mean(np.array(ranks) < top) for top in (1, 5, 1, 5)])
    np.testing.assert_allclose(score_episodes(head, embeddings, episodes, shots), expected)


def test_a_collapsed_embedding_scores_chance():
    labels, embeddings = random_embeddings()
    zeros = torch.zeros_like(embeddings.query)
    episodes = Episodes(labels, 4, 3, "test").draw(5, np.random.default_rng(0))
    head = METRIC_HEADS["prototypical"](SHAPE)
    figures = score_episodes(head, Embeddings(embeddings.regions, zeros, zeros), episodes, 1)
    assert figures[:, 0].tolist() == [25] * 5


@pytest.mark.parametrize("name", METRIC_HEADS)
def test_no_prediction_depends_on_a_querys_attributes(
    name, small_config, benchmark_folder, tmp_path
):
    """Each image gets attributes of its own, as in SUN; then those of the queries change."""
    untrained = {"EPISODES.HEAD": name, "FEWSHOT.ALLOW_UNTRAINED": True}
    (cfg, model, _), original = load_model(small_config(untrained)), Benchmark(benchmark_folder)
    regions = original.regions_in("novel_test")
    regions = np.sort(regions[np.unique(original.regions["image"][regions], return_index=True)[1]])
    regions = regions[:12]  # in 12 different images
    episode = np.arange(12).reshape(1, 3, 4)

    def scores_after_changing(rows):
        document = json.loads((benchmark_folder / "annotations.json").read_text())
        for row, image in enumerate(original.regions["image"][regions]):
            values = np.random.default_rng([row, row in rows]).random(len(original.attribute_names))
            document["images"][image]["attributes"] = values.tolist()
        (tmp_path / "annotations.json").write_text(json.dumps(document))
        embeddings = extract(cfg, model, Benchmark(tmp_path, original.image_root), regions)
        scorer, _ = episodes_module._scorer(model.roi_heads.metric_head, embeddings, 100, 3, 1)
        return scorer(torch.tensor(episode[:, :, :1]), torch.tensor(episode[:, :, 1:]).flatten(1))

    expected = scores_after_changing([])
    assert torch.equal(scores_after_changing(episode[:, :, 1:].ravel().tolist()), expected)
    assert not torch.equal(scores_after_changing(episode[:, :, 0].ravel().tolist()), expected)


def test_every_method_gets_the_same_episodes(small_config, benchmark_folder, monkeypatch):
    seen = []

    def recording(head, embeddings, episodes, shots):
        seen.append(embeddings.regions[episodes])
        return score_episodes(head, embeddings, episodes, shots)

    def keys(settings):
        cfg, model, _ = load_model(small_config(settings | {"FEWSHOT.ALLOW_UNTRAINED": True}))
        rows = FewShotEvaluation(cfg, model, Benchmark(benchmark_folder)).rows("novel_val", 20)
        return {row.draws for row in rows}

    monkeypatch.setattr("adefs_d2.fewshot.evaluation.score_episodes", recording)
    first = keys({})
    assert len(first) == 1
    assert keys({"MODEL.AGAM.ENABLED": False, "EPISODES.HEAD": "matching", "SEED": 1}) == first
    assert keys({"MODEL.AGAM.USE_ATTRIBUTES": False, "EPISODES.HEAD": "relation"}) == first
    assert len(seen) == 4 and all(np.array_equal(episodes, seen[0]) for episodes in seen)
    assert keys({"FEWSHOT.SEED": 1}) != first


@pytest.fixture(scope="module")
def run(small_config):
    cfg = small_config({"SOLVER.MAX_ITER": 8, "TEST.EVAL_PERIOD": 1, "SOLVER.BASE_LR": 0.01})
    train(cfg)
    return Path(cfg.OUTPUT_DIR)


def test_the_best_checkpoint_is_the_best_on_validation_episodes(run, small_config):
    lines = [json.loads(line) for line in (run / "metrics.json").read_text().splitlines()]
    by_step = {line["iteration"]: line["novel_val/prototypical_1shot_top1"] for line in lines}
    best_step = max(by_step, key=by_step.get)
    assert len(by_step) == 8 and len(set(by_step.values())) > 1
    assert read_checkpoint(run / "model_best.pth").content["iteration"] == best_step
    assert not any("novel_test" in key for line in lines for key in line)
    settings = {"MODEL.WEIGHTS": run / "model_best.pth", "FEWSHOT.SPLITS": ["novel_val"]}
    row = finetune_and_evaluate(small_config(settings)).results[0]
    assert row.top1 == pytest.approx(by_step[best_step])


def test_the_control_without_attributes_is_reported_beside_every_result(run, small_config):
    settings = {"MODEL.WEIGHTS": run / "model_final.pth", "FEWSHOT.SHOTS": [1, 5]}
    rows = finetune_and_evaluate(small_config(settings)).results
    assert [(row.classifier, row.shots, row.novel_attributes) for row in rows] == [
        ("prototypical", 1, True),
        ("prototypical_no_attributes", 1, False),
        ("prototypical", 5, True),
        ("prototypical_no_attributes", 5, False),
    ]
    assert rows[0].draws == rows[1].draws
    assert rows[0].top1_by_trial != rows[1].top1_by_trial
