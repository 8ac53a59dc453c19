"""Extraction and evaluation of a whole model."""

import copy
import json
import weakref
from collections import Counter

import msgspec
import numpy as np
import pytest
import torch

from adefs_d2.common.errors import UserError
from adefs_d2.data.batch import collate
from adefs_d2.data.datasets import RegionDataset
from adefs_d2.fewshot import evaluation as evaluation_module
from adefs_d2.fewshot.evaluation import FewShotEvaluation
from adefs_d2.fewshot.extraction import extract


@pytest.mark.parametrize("norm", ["BN", "GN"])
def test_extraction_equals_plain_inference(norm, make_model, benchmark):
    cfg, model = make_model("MODEL.RESNETS.NORM", norm, "INPUT.MIN_SIZE_TEST", 512)
    regions = benchmark.regions_in("novel_val")[:5]
    found = extract(cfg, model, benchmark, regions).query
    mapper = model.eval().test_mapper
    batches = [collate(mapper(record), 8) for record in RegionDataset(benchmark, regions)]
    expected = torch.cat(
        [model.roi_heads.embed(model.feature_maps(batch).shared) for batch in batches]
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_diverged_weights_are_refused(make_model, benchmark):
    cfg, model = make_model()
    next(model.parameters()).data.fill_(torch.nan)
    with pytest.raises(UserError, match="not finite"):
        extract(cfg, model, benchmark, benchmark.regions_in("novel_val")[:2])


def test_every_classifier_runs_and_nothing_changes(make_model, benchmark):
    names = ["linear", "cosine", "prototype", "ridge", "protonet", "relation"]
    cfg, model = make_model("FEWSHOT.CLASSIFIERS", names, "FEWSHOT.BASE_PER_CLASS", 4)
    state, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    evaluation = FewShotEvaluation(cfg, model, benchmark)
    rows = [*evaluation.rows("novel_val", episodes=0), evaluation.all_classes_row()]
    assert [(row.shots, row.classifier, row.protocol) for row in rows] == [
        *((k, name, p) for k in (1, 5) for name in names for p in ("paper", "disjoint")),
        (5, "linear", "all_classes"),
    ]
    assert [row.ways for row in rows] == [6] * 24 + [32]
    assert json.dumps(msgspec.to_builtins(rows), allow_nan=False)
    assert model.training and torch.equal(torch.get_rng_state(), random_state)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)

    # The hook makes one at every validation, so its features must not wait for the collector.
    features = weakref.ref(evaluation.embeddings("novel_val"))
    del evaluation
    assert features() is None


def test_saved_draws_do_not_depend_on_the_model_and_repeat_the_result(make_model, benchmark):
    settings = "FEWSHOT.CLASSIFIERS", ["prototype"], "FEWSHOT.SHOTS", [1]
    models = make_model(*settings), make_model(*settings, "SEED", 5, seed=1)
    first, second = (FewShotEvaluation(*model, benchmark) for model in models)
    row, other = (evaluation.rows("novel_val", 0)[0] for evaluation in (first, second))
    assert first.saved_draws == second.saved_draws
    assert row.draws == other.draws and row.top1 != other.top1

    (saved,), embeddings = first.saved_draws, first.embeddings("novel_val")
    annotations = [benchmark.annotations[region] for region in embeddings.regions]
    ids, classes = np.array([(item.id, item.category_id) for item in annotations]).T
    for support_ids, top1 in zip(saved.support_region_ids, row.top1_by_trial, strict=True):
        support = [ids.tolist().index(key) for key in support_ids]
        units = torch.nn.functional.normalize(embeddings.query - embeddings.query[support].mean(0))
        guesses = np.array(saved.class_ids)[(units @ units[support].T).argmax(dim=1)]
        assert top1 == pytest.approx(100 * np.delete(guesses == classes, support).mean(), abs=1e-3)


def test_a_class_with_too_few_regions_is_left_out_and_named(make_model, benchmark):
    categories = benchmark.regions["category"][benchmark.regions_in("novel_test")]
    sizes = Counter(benchmark.categories[position].name for position in categories)
    shots = min(sizes.values())
    small = sorted(name for name, size in sizes.items() if size == shots)
    cfg, model = make_model("FEWSHOT.SHOTS", [shots, 1000], "FEWSHOT.TUNE", False)
    evaluation = FewShotEvaluation(cfg, model, benchmark)
    rows = evaluation.rows("novel_test", 0)
    assert {row.shots for row in rows} == {shots}
    assert [note[:42] for note in evaluation.notes] == [
        "There are no 1000-shot rows for novel_test"
    ]
    assert (sorted(rows[0].left_out), rows[0].ways) == (small, 12 - len(small))


@pytest.mark.parametrize("tune", [True, False])
def test_penalties_are_chosen_on_novel_val_only(tune, make_model, benchmark, monkeypatch):
    seen = set()

    def choose(kind, embeddings, draws):
        seen.update(embeddings.regions.tolist())
        return 3.0

    monkeypatch.setattr(evaluation_module, "choose_penalty", choose)
    rows = FewShotEvaluation(*make_model("FEWSHOT.TUNE", tune), benchmark).rows("novel_test", 0)
    assert seen == (set(benchmark.regions_in("novel_val").tolist()) if tune else set())
    assert {row.penalty for row in rows} == {3.0 if tune else 1.0}
