import itertools
import math

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize
from torch.nn import functional as F

from adefs_d2.common.errors import UserError
from adefs_d2.engine.evaluate import finetune_and_evaluate
from adefs_d2.fewshot.classifiers import CLASSIFIERS, prior
from adefs_d2.fewshot.classifiers.prior import phrases_of, weigh_prior
from adefs_d2.fewshot.embeddings import Embeddings
from adefs_d2.fewshot.evaluation import FewShotEvaluation
from adefs_d2.modeling.encoders.siglip import SiglipTrunk

WAYS, EACH = 12, 30
LABELS = torch.arange(WAYS).repeat_interleave(EACH)


@pytest.fixture(scope="module")
def world(clusters):
    """Noisy features, and cosines of SigLIP's usual sizes with names that fit."""
    features, _ = clusters([EACH] * WAYS, noise=1.6)
    random = torch.Generator().manual_seed(1)
    cosines = 0.02 * torch.randn(len(LABELS), WAYS, generator=random)
    cosines += 0.01 * torch.randn(WAYS, WAYS, generator=random)[LABELS]
    return features, cosines, cosines + 0.07 * F.one_hot(LABELS)


def accuracy(name, features, cosines, shots):
    starts = EACH * torch.arange(WAYS)[:, None]
    draws = [(starts + first + torch.arange(shots)).flatten() for first in range(10)]
    embeddings = Embeddings(np.arange(len(LABELS)), features, features, prior=cosines)
    scores = torch.stack([*CLASSIFIERS[name]().score_draws(embeddings, draws, LABELS[draws[0]])])
    is_query = torch.arange(len(LABELS)) % EACH >= 15
    return 100 * (scores.argmax(dim=2) == LABELS)[:, is_query].float().mean()


@pytest.mark.parametrize("shots", [1, 5])
def test_fitting_names_help_and_others_do_no_harm(world, shots):
    features, meaningless, fitting = world
    without = accuracy("joint_ridge", features, None, shots)
    assert accuracy("names_ridge", features, fitting, shots) > without + (100 - without) / 2
    for cosines in (meaningless, fitting.roll(1, dims=1)):
        assert accuracy("names_ridge", features, cosines, shots) >= without - 1


def test_two_swapped_names_are_distrusted_among_good_ones(world):
    order = [1, 0, *range(2, WAYS)]
    trust = weigh_prior(world[2][:, order], LABELS).trust
    assert trust[:2].max() == 0 and trust[2:].min() == 1


def test_an_untrusted_class_borrows_from_the_best_name():
    scores = prior.WeighedPrior(torch.tensor([1.0, 1, 0])).scores(torch.tensor([[0.1, 0.02, 0.0]]))
    assert scores.tolist() == [pytest.approx([0.3, -0.1, 0.225])]


def test_trust_is_the_posterior_over_every_set_of_fitting_names():
    torch.manual_seed(3)
    labels = torch.tensor([0, 1, 1, 2, 3, 3, 3])
    cosines = 0.02 * torch.randn(7, 4) + 0.027 * F.one_hot(labels)
    means = np.array([cosines[labels == n].mean(dim=0).tolist() for n in range(4)])
    means = (np.eye(4) - 1 / 4) @ means @ (np.eye(4) - 1 / 4)

    def ratio(label, name):
        variance, value = (
            prior.NOISE**2 * (1 + 1 / int((labels == label).sum())),
            means[label, name],
        )
        return math.exp((value**2 - (value - prior.MARGIN * 3 / 4) ** 2) / (2 * variance)) ** (
            4 / 3
        )

    def likelihood(name, fits):
        others = np.mean([ratio(label, name) for label in range(4) if label != name])
        return ratio(name, name) if fits else 1 - prior.MISPLACED + prior.MISPLACED * others

    cases = np.array(list(itertools.product([0, 1], repeat=4)))
    weights = [
        sum(
            p * s ** case.sum() * (1 - s) ** (4 - case.sum())
            for s, p in prior.FITTING_SHARES.items()
        )
        * math.prod(likelihood(name, fits) for name, fits in enumerate(case))
        for case in cases
    ]
    chances = np.average(cases, axis=0, weights=weights)
    expected = np.interp(chances, [prior.DOUBTED, prior.BELIEVED], [0, 1])
    assert ((expected > 0) & (expected < 1)).any()
    np.testing.assert_allclose(weigh_prior(cosines, labels).trust, expected, atol=1e-4)


def test_the_scores_are_the_prior_and_scikit_learn_s_ridge(world):
    features, _, cosines = world
    further = F.normalize(torch.randn(len(LABELS), 7, generator=torch.Generator().manual_seed(2)))
    rows = torch.arange(0, len(LABELS), 3)
    embeddings = Embeddings(np.arange(len(LABELS)), features, features, {"a": further}, cosines)
    (scores,) = CLASSIFIERS["names_ridge"]().score_draws(embeddings, [rows], LABELS[rows])

    joined = np.hstack([normalize(features), further])
    units = normalize(joined - joined[rows].mean(axis=0))
    named = 5 * (cosines - cosines.mean(dim=1, keepdim=True)).numpy()  # every name is trusted
    ridge = Ridge(alpha=1).fit(units[rows], (np.eye(WAYS)[LABELS] - named / 2)[rows])
    expected = ridge.predict(units) + named
    np.testing.assert_allclose(scores.softmax(1), torch.tensor(expected).softmax(1), atol=1e-5)


def test_a_name_is_read_as_its_synonyms():
    assert phrases_of("bucket, pail") == ["bucket", "pail"]
    assert phrases_of("001.Black_footed_Albatross") == ["Black footed Albatross"]
    assert [phrases_of(name) for name in ("3.5 mm jack", ",")] == [["3.5 mm jack"], [","]]


@pytest.fixture
def with_names(tiny_siglip, tmp_path):
    return [
        *("INPUT.VIEW", "region", "INPUT.REGION.SIZE", 32, "MODEL.ROI_HEADS.POOLING", "centre"),
        *("MODEL.ENCODERS", [tiny_siglip], "MODEL.BACKBONE.CACHE_DIR", tmp_path / "cache"),
        *("FEWSHOT.CLASSIFIERS", "names_ridge,joint_ridge,ridge,zero_shot", "FEWSHOT.SHOTS", 1),
        *("FEWSHOT.ALLOW_UNTRAINED", True, "FEWSHOT.SPLITS", "novel_val"),
    ]


def test_rows_with_names_are_marked_in_the_results_and_the_report(
    tiny_config, with_names, adefs, tmp_path
):
    results = finetune_and_evaluate(cfg := tiny_config(*with_names))
    rows = [
        (r.classifier, r.shots, r.novel_names) for r in results.results if r.protocol == "paper"
    ]
    assert rows == [
        ("names_ridge", 1, True),
        ("joint_ridge", 1, False),
        ("ridge", 1, False),
        ("zero_shot", 0, True),
    ]
    assert "uses novel-class names" in results.caveats
    stored = torch.load(f"{cfg.OUTPUT_DIR}/model_fewshot.pth")
    assert stored["novel_classifier"]["classifier"] == "ridge"

    assert adefs("report", cfg.OUTPUT_DIR, "--output", tmp_path)[0] == 0
    report = (tmp_path / "report.md").read_text()
    assert "0-shot top-1" in report and report.count("_ridge (uses novel-class names)") == 1
    assert "zero_shot (uses novel-class names)" in report


def test_each_name_meets_its_own_class(make_model, benchmark, with_names, monkeypatch):
    evaluation = FewShotEvaluation(*make_model(*with_names), benchmark)
    embeddings = evaluation.embeddings("novel_val")
    (vectors,) = embeddings.encoded.values()
    names = np.array([phrases_of(item.name)[0] for item in benchmark.categories])
    names = names[benchmark.regions["category"][embeddings.regions]]

    def knowing_tower(model, texts):
        return F.normalize(torch.stack([vectors[names == text].sum(dim=0) for text in texts]))

    monkeypatch.setattr(prior, "embed_texts", knowing_tower)
    row = next(row for row in evaluation.rows("novel_val", 0) if row.classifier == "zero_shot")
    classes = np.unique(names)
    guesses = classes[(vectors @ knowing_tower("", classes).T).argmax(dim=1)]
    assert row.top1 == pytest.approx(100 * np.mean(guesses == names), abs=0.01)
    assert row.top1 > 150 / len(classes) and row.trials == 1


def test_an_encoder_has_a_cache_of_its_own(make_model, benchmark, with_names, monkeypatch):
    def encoded(*settings):
        evaluation = FewShotEvaluation(*make_model(*with_names, *settings), benchmark)
        return next(iter(evaluation.embeddings("novel_val").encoded.values()))

    first, uncached = encoded(), encoded("MODEL.BACKBONE.CACHE", False)
    monkeypatch.delattr(SiglipTrunk, "compute")
    assert torch.equal(first, encoded())
    torch.testing.assert_close(first, uncached, atol=2e-3, rtol=0)


def test_names_need_siglip_and_windows(tiny_config, with_names):
    with pytest.raises(UserError, match="names_ridge, zero_shot needs a SigLIP model"):
        tiny_config(*with_names, "MODEL.ENCODERS", "resnet18")
    with pytest.raises(UserError, match="ENCODERS needs INPUT"):
        tiny_config("MODEL.ENCODERS", "resnet18")
