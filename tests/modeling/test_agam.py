import itertools
import math

import numpy as np
import pytest
import torch
from detectron2.modeling import ROI_HEADS_REGISTRY
from scipy import signal, stats
from scipy.special import expit, log_softmax
from torch import nn

from adefs_d2.common.errors import UserError
from adefs_d2.config import config_from_settings
from adefs_d2.data.batch import Batch
from adefs_d2.data.label_space import LabelSpace
from adefs_d2.data.samplers import Episodes
from adefs_d2.data.views import View
from adefs_d2.fewshot.embeddings import Embeddings
from adefs_d2.fewshot.episodes import score_episodes
from adefs_d2.modeling import RegionClassifier
from adefs_d2.modeling.agam import Agam
from adefs_d2.modeling.episodic_heads import SUPPORT_ATTRIBUTES
from adefs_d2.modeling.features import Features
from adefs_d2.modeling.trunks import Trunk

ABLATIONS = {
    "full": {},
    "l1": {"MODEL.AGAM.ALIGNMENT_LOSS": "l1"},
    "mse": {"MODEL.AGAM.ALIGNMENT_LOSS": "mse"},
    "smooth_l1": {"MODEL.AGAM.ALIGNMENT_LOSS": "smooth_l1"},
    "spatial_first": {"MODEL.AGAM.ATTENTION": ["spatial", "channel"]},
    "no_channel": {"MODEL.AGAM.ATTENTION": ["spatial"]},
    "no_spatial": {"MODEL.AGAM.ATTENTION": ["channel"]},
    "no_avg_pool": {"MODEL.AGAM.POOLS": ["max"]},
    "no_max_pool": {"MODEL.AGAM.POOLS": ["avg"]},
    "no_channel_alignment": {"MODEL.AGAM.CHANNEL_WEIGHT": 0},
    "no_spatial_alignment": {"MODEL.AGAM.SPATIAL_WEIGHT": 0},
    "no_alignment": {"MODEL.AGAM.CHANNEL_WEIGHT": 0, "MODEL.AGAM.SPATIAL_WEIGHT": 0},
}
AM3 = {"MODEL.ROI_HEADS.NAME": "AM3ROIHeads", "MODEL.AGAM.ENABLED": False}
WAYS, SHOTS, QUERIES, EPISODES, CHANNELS, SIDE, ATTRIBUTES = 3, 2, 2, 2, 16, 4, 5
ROWS = EPISODES * WAYS * (SHOTS + QUERIES)
IS_SUPPORT = torch.arange(ROWS) % (SHOTS + QUERIES) < SHOTS


def config(settings):
    return config_from_settings(
        {
            "MODEL.DEVICE": "cpu",
            "INPUT.VIEW": "region",
            "INPUT.REGION.SIZE": 16 * SIDE,
            "MODEL.ROI_HEADS.NAME": "EpisodicROIHeads",
            "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 0,
            "MODEL.AGAM.ENABLED": True,
            "EPISODES.WAYS": WAYS,
            "EPISODES.SHOTS": SHOTS,
            "EPISODES.QUERIES": QUERIES,
            **settings,
        }
    )


def label_space(attributes=ATTRIBUTES):
    return LabelSpace(attribute_names=[f"attribute {n}" for n in range(attributes)])


def make_heads(settings, channels=CHANNELS, attributes=ATTRIBUTES):
    cfg = config(settings)
    heads = ROI_HEADS_REGISTRY.get(cfg.MODEL.ROI_HEADS.NAME)
    return heads(cfg, Trunk(channels, stride=16).output_shape(), label_space(attributes))


def make_batch(attributes, known=None, images=None):
    count = len(attributes)
    weight = torch.ones(count) if known is None else known.float()
    targets = {SUPPORT_ATTRIBUTES: {"attributes": attributes, "weight": weight}}
    nothing = torch.zeros(count, dtype=torch.int64)
    views, rois = [View((0, 0, 36, 36), 36, 36)] * count, torch.zeros(count, 5)
    return Batch([""] * count, views, [1] * count, images, [], rois, nothing, nothing, targets)


def as_features(maps, batch=None):
    return Features(maps, 16, torch.zeros(len(maps), 5), targets=batch.targets if batch else {})


def totals_of(heads, maps, attributes, known):
    batch = make_batch(attributes, known)
    return heads.own_losses(as_features(maps, batch), batch.classes)


def losses_of(heads, maps, attributes, known=None):
    totals = totals_of(heads, maps, attributes, known)
    return {name: total.sum / total.weight for name, total in totals.items()}


@pytest.fixture
def inputs():
    torch.manual_seed(0)
    return torch.randn(ROWS, CHANNELS, SIDE, SIDE), 3 * torch.rand(ROWS, ATTRIBUTES)


class Formulas:
    """The paper's equations for one example, in NumPy, with the module's weights."""

    def __init__(self, agam, settings):
        self.weights = {name: value.double().numpy() for name, value in agam.state_dict().items()}
        self.settings = settings
        self.pools = [{"avg": np.mean, "max": np.max}[name] for name in settings.POOLS]

    def attention(self, branch, step, feature_map, attributes):
        if step == "channel":
            first, second = (self.weights[f"{branch}.channel.mlp.{n}.weight"] for n in (0, 2))
            vectors = [np.append(pool(feature_map, axis=(1, 2)), attributes) for pool in self.pools]
            return expit(sum(second @ np.maximum(first @ v, 0) for v in vectors))[:, None, None]
        planes = [*feature_map, *(np.full(feature_map.shape[1:], value) for value in attributes)]
        kernels = self.weights[f"{branch}.spatial.conv.weight"][0]
        assert kernels.shape[1:] == (7, 7)
        responses = [
            signal.correlate2d(np.pad(pool(planes, axis=0), 3), kernel, "valid")
            for pool, kernel in zip(self.pools, kernels, strict=True)
        ]
        return expit(sum(responses))[None]

    def query(self, feature_map):
        for step in self.settings.ATTENTION:
            feature_map = feature_map * self.attention("self_guided", step, feature_map, [])
        return feature_map.ravel()

    def support(self, feature_map, attributes):
        losses = {}
        for step in self.settings.ATTENTION:
            guided = self.attention("attributes_guided", step, feature_map, attributes)
            own = self.attention("self_guided", step, feature_map, [])
            x, y = own / math.sqrt((own**2).sum()), guided / math.sqrt((guided**2).sum())
            losses[step] = {
                "soft_margin": np.log(1 + np.exp(-x * y)),
                "l1": abs(x - y),
                "mse": (x - y) ** 2,
                "smooth_l1": np.where(abs(x - y) < 1, (x - y) ** 2 / 2, abs(x - y) - 0.5),
            }[self.settings.ALIGNMENT_LOSS].mean()
            feature_map = feature_map * guided
        return feature_map.ravel(), losses


@pytest.mark.parametrize("ablation", ABLATIONS)
def test_embeddings_and_losses_follow_the_formulas(ablation, inputs):
    heads, (maps, attributes) = make_heads(ABLATIONS[ablation]), inputs
    settings = config(ABLATIONS[ablation]).MODEL.AGAM
    formulas = Formulas(heads.agam, settings)
    as_query = np.array([formulas.query(item) for item in maps.numpy()])
    guided = [
        formulas.support(*pair) for pair in zip(maps.numpy(), attributes.numpy(), strict=True)
    ]
    as_support = np.array([embedding for embedding, _ in guided])
    with torch.no_grad():
        np.testing.assert_allclose(heads.embed(as_features(maps)), as_query, atol=1e-5)
        found = heads.embed_support(as_features(maps, make_batch(attributes)))
        np.testing.assert_allclose(found, as_support, atol=1e-5)

    metric = []
    for episode in np.arange(ROWS).reshape(EPISODES, WAYS, -1):
        prototypes = [as_support[rows[:SHOTS]].mean(axis=0) for rows in episode]
        for label, rows in enumerate(episode):
            for query in as_query[rows[SHOTS:]]:
                closeness = [math.exp(-((query - item) ** 2).sum()) for item in prototypes]
                metric.append(-math.log(closeness[label] / sum(closeness)))
    expected = {"metric": np.mean(metric)}
    for step in settings.ATTENTION:
        weight = settings.CHANNEL_WEIGHT if step == "channel" else settings.SPATIAL_WEIGHT
        of_support = [guided[row][1][step] for row in np.flatnonzero(IS_SUPPORT)]
        expected[f"{step}_alignment"] = weight * np.mean(of_support)
    found = {name: loss.item() for name, loss in losses_of(heads, maps, attributes).items()}
    assert found == pytest.approx(expected, rel=1e-4)


def test_on_a_frozen_trunk_distances_are_divided_by_the_root_of_their_length(inputs):
    plain, (maps, attributes) = {"MODEL.AGAM.ENABLED": False}, inputs
    frozen = losses_of(make_heads(plain | {"MODEL.BACKBONE.FROZEN": True}), maps, attributes)
    shrunk = losses_of(make_heads(plain), maps / maps[0].numel() ** 0.25, attributes)
    torch.testing.assert_close(frozen, shrunk)


def test_the_defaults_have_the_papers_sizes_and_weights():
    settings = config({}).MODEL.AGAM
    shapes = {
        name: tuple(value.shape) for name, value in Agam(settings, 64, 312).state_dict().items()
    }
    assert shapes == {
        "self_guided.channel.mlp.0.weight": (16, 64),
        "self_guided.channel.mlp.2.weight": (64, 16),
        "self_guided.spatial.conv.weight": (1, 2, 7, 7),
        "attributes_guided.channel.mlp.0.weight": (16, 64 + 312),
        "attributes_guided.channel.mlp.2.weight": (64, 16),
        "attributes_guided.spatial.conv.weight": (1, 2, 7, 7),
    }
    assert (settings.CHANNEL_WEIGHT, settings.SPATIAL_WEIGHT) == (1.0, 0.1)
    assert settings.ATTENTION == ("channel", "spatial")


@pytest.mark.parametrize("step", ["channel", "spatial"])
def test_alignment_moves_the_self_guided_map_and_not_its_target(step, inputs):
    heads = make_heads({})
    losses_of(heads, *inputs)[f"{step}_alignment"].backward()
    assert all(weight.grad.any() for weight in heads.agam.self_guided[step].parameters())
    assert all(weight.grad is None for weight in heads.agam.attributes_guided[step].parameters())


@pytest.mark.parametrize("head", ["prototypical", "matching", "relation"])
def test_training_reads_the_attributes_of_support_examples_only(head, inputs):
    heads, (maps, attributes) = make_heads({"EPISODES.HEAD": head}), inputs
    expected = losses_of(heads, maps, attributes)
    poisoned = torch.where(IS_SUPPORT[:, None], attributes, torch.nan)
    found = losses_of(heads, maps, poisoned, known=IS_SUPPORT)
    assert found == expected
    sum(found.values()).backward()
    assert all(weight.grad.isfinite().all() for weight in heads.parameters())
    changed = torch.where(IS_SUPPORT[:, None], attributes.flip(1), attributes)
    assert losses_of(heads, maps, changed)["metric"] != expected["metric"]


def test_a_class_without_attributes_takes_the_self_guided_branch(inputs):
    heads, (maps, attributes) = make_heads({}), inputs
    known = torch.arange(ROWS) >= SHOTS + QUERIES
    support = heads.embed_support(as_features(maps, make_batch(attributes, known)))
    is_self_guided = (support == heads.embed(as_features(maps))).all(dim=1)
    assert torch.equal(is_self_guided, ~known)
    changed = torch.where(known[:, None], attributes, 9.0)
    assert losses_of(heads, maps, changed, known) == losses_of(heads, maps, attributes, known)


def test_with_no_attributes_in_a_batch_every_weight_stays_in_the_graph(inputs):
    heads, (maps, attributes) = make_heads({}), inputs
    totals = totals_of(heads, maps, attributes, torch.zeros(ROWS))
    assert totals["channel_alignment"].sum == totals["spatial_alignment"].sum == 0
    sum(total.sum for total in totals.values()).backward()
    assert all(weight.grad is not None for weight in heads.parameters())


def test_the_control_has_one_branch_and_asks_for_no_attributes(inputs):
    heads = make_heads({"MODEL.AGAM.USE_ATTRIBUTES": False}, attributes=0)
    assert all(name.startswith("agam.self_guided.") for name in heads.state_dict())
    assert not heads.target_makers()
    assert list(losses_of(heads, *inputs)) == ["metric"]


def test_agam_refuses_a_benchmark_without_attributes():
    with pytest.raises(UserError, match="USE_ATTRIBUTES False"):
        make_heads({}, attributes=0)


@pytest.mark.parametrize(
    ("trunk", "head", "agam"),
    itertools.product(
        ["Conv4", "ResNet12"], ["prototypical", "matching", "relation"], [False, True]
    ),
)
def test_each_head_on_each_trunk_trains_every_weight(trunk, head, agam):
    settings = {"MODEL.BACKBONE.NAME": trunk, "EPISODES.HEAD": head, "MODEL.AGAM.ENABLED": agam}
    settings |= {"INPUT.REGION.SIZE": 36, "EPISODES.WAYS": 2, "EPISODES.SHOTS": 1}
    torch.manual_seed(0)
    model = RegionClassifier(config(settings), label_space())
    images = torch.randint(256, (6, 3, 36, 36), dtype=torch.uint8)
    batch = make_batch(torch.rand(6, ATTRIBUTES), images=images)
    losses = model(batch)
    alignment = ["loss_channel_alignment", "loss_spatial_alignment"] if agam else []
    assert list(losses) == ["loss_metric", *alignment]

    with torch.no_grad():
        heads, features = model.roi_heads, model.feature_maps(batch).shared
        query = heads.embed(features)
        support = heads.embed_support(features) if agam else query
        assert query.shape == (6, {"Conv4": 64, "ResNet12": 512}[trunk] * 2 * 2)
        scores = heads.metric_head(support[None, [0, 3], None], query[None, [1, 2, 4, 5]])[0]
    expected = -scores.log_softmax(dim=1)[range(4), [0, 0, 1, 1]].mean()
    assert losses["loss_metric"].item() == pytest.approx(expected.item(), rel=1e-3)
    sum(losses.values()).backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())
    assert next(model.backbone.parameters()).grad.any()


def test_am3_mixes_each_prototype_with_its_class_s_attributes(inputs):
    heads, (maps, attributes) = make_heads(AM3).eval(), inputs
    by_class = attributes[:: SHOTS + QUERIES]
    known = torch.arange(len(by_class)) != 1
    weights = {name: value.double().numpy() for name, value in heads.state_dict().items()}

    def network(name, vector):
        hidden = np.maximum(weights[f"{name}.0.weight"] @ vector + weights[f"{name}.0.bias"], 0)
        return weights[f"{name}.3.weight"] @ hidden + weights[f"{name}.3.bias"]

    examples = maps.double().numpy().reshape(len(by_class), SHOTS + QUERIES, -1)
    prototypes = examples[:, :SHOTS].mean(axis=1)
    for number in np.flatnonzero(known):
        described = network("embed_attributes", by_class[number].numpy())
        share = expit(network("weigh_image", described))
        prototypes[number] = share * prototypes[number] + (1 - share) * described
    expected = []
    for number, rows in enumerate(examples):
        episode, label = divmod(number, WAYS)
        rivals = prototypes[episode * WAYS :][:WAYS]
        for query in rows[SHOTS:]:
            expected.append(-log_softmax(-np.square(rivals - query).sum(axis=1))[label])

    attributes, known = (rows.repeat_interleave(SHOTS + QUERIES, 0) for rows in (by_class, known))
    losses = losses_of(heads, maps, attributes, known)
    assert list(losses) == ["metric"]
    assert losses["metric"].item() == pytest.approx(np.mean(expected), rel=1e-4)
    support = heads.embed_support(as_features(maps, make_batch(attributes, known)))
    means = support[IS_SUPPORT].unflatten(0, (-1, SHOTS)).mean(dim=1)
    np.testing.assert_allclose(means.detach(), prototypes, atol=1e-5)


def test_am3_refuses_agam_and_a_benchmark_without_attributes():
    with pytest.raises(UserError, match=r"AGAM.ENABLED False"):
        make_heads(AM3 | {"MODEL.AGAM.ENABLED": True})
    with pytest.raises(UserError, match="--attributes"):
        make_heads(AM3, attributes=0)


class ClutteredClasses:
    """A class is 3 of 12 features, which its attributes name. An example shows 3 more by chance."""

    FEATURES, CHANNELS, EXAMPLES, NOVEL = 12, 48, 20, 40

    def __init__(self, rng):
        recipes = rng.permutation(list(itertools.combinations(range(self.FEATURES), 3)))
        self.labels = np.arange(len(recipes)).repeat(self.EXAMPLES)
        attributes = np.eye(self.FEATURES)[recipes].sum(axis=1)[self.labels]
        shown = (attributes + rng.random(attributes.shape)).argsort().argsort() >= 6
        looks = rng.normal(size=(self.FEATURES, self.CHANNELS)) / math.sqrt(self.FEATURES)
        maps = (shown @ looks)[..., None, None] + rng.normal(
            0, 0.1, (len(shown), self.CHANNELS, 2, 2)
        )
        self.maps, self.attributes = torch.tensor(maps).float(), torch.tensor(attributes).float()
        self.novel = np.flatnonzero(self.labels < self.NOVEL)
        self.base = np.flatnonzero(self.labels >= self.NOVEL)

    def accuracy_by_episode(self, settings, seed):
        """Train a one-layer trunk and the heads on base classes; test on the novel ones."""
        torch.manual_seed(seed)
        settings = settings | {"INPUT.REGION.SIZE": 32, "EPISODES.WAYS": 5, "EPISODES.SHOTS": 1}
        trunk = nn.Sequential(nn.Conv2d(self.CHANNELS, self.CHANNELS, 1), nn.ReLU())
        heads = make_heads(settings, self.CHANNELS, self.FEATURES)
        optimizer = torch.optim.Adam([*trunk.parameters(), *heads.parameters()], lr=0.01)
        rng = np.random.default_rng(seed)
        training = Episodes(self.labels[self.base], 5, 1 + QUERIES, "base").draw(8 * 400, rng)
        for rows in self.base[training].reshape(400, -1):
            optimizer.zero_grad()
            sum(losses_of(heads, trunk(self.maps[rows]), self.attributes[rows]).values()).backward()
            optimizer.step()
        heads.eval()
        with torch.no_grad():
            features = as_features(
                trunk(self.maps[self.novel]), make_batch(self.attributes[self.novel])
            )
            query = heads.embed(features)
            support = heads.embed_support(features)
        embeddings = Embeddings(self.novel, query, query if support is None else support)
        testing = Episodes(self.labels[self.novel], 5, 1 + 15, "novel").draw(1000, rng)
        return score_episodes(heads.metric_head, embeddings, testing, shots=1)[:, 0]


@pytest.mark.parametrize("seed", range(3))
def test_agam_and_am3_beat_protonet_at_one_shot_when_attributes_say_which_features_matter(seed):
    classes = ClutteredClasses(np.random.default_rng(seed))
    methods = {"AGAM": {}, "AM3": AM3}
    results = {name: classes.accuracy_by_episode(own, seed) for name, own in methods.items()}
    for rival in ("MODEL.AGAM.ENABLED", "MODEL.AGAM.USE_ATTRIBUTES"):
        other = classes.accuracy_by_episode({rival: False}, seed)
        assert other.mean() > 30  # the rival has learnt too: chance is 20
        for name, own in results.items():
            gain = stats.ttest_rel(own, other).confidence_interval().low
            print(f"{name} {own.mean():.1f}, {rival} False {other.mean():.1f}, gain > {gain:.1f}")
            assert gain > 5
