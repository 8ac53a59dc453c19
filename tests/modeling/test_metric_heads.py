import itertools
import math

import pytest
import torch
from torch.nn import functional as F

from adefs_d2.modeling.metric_heads import METRIC_HEADS, episode_losses

EPISODES, WAYS, QUERIES = 2, 4, 3
SHAPES = [(6, 5, 5), (6, 2, 2), (6, 1, 1)]


def prototypical(head, support, query):
    return -((query - support.mean(dim=0)) ** 2).sum()


def matching(head, support, query):
    cosines = [F.cosine_similarity(example, query, dim=0) for example in support]
    return math.log(sum(math.exp(10 * cosine) for cosine in cosines))


def relation(head, support, query):
    """One convolution over the concatenated pair, as Sung et al. have it."""
    pair = torch.cat([support.mean(dim=0).view(head.shape), query.view(head.shape)])
    weight = torch.cat([head.on_class.weight, head.on_query.weight], dim=1)
    compared = head.compare(F.conv2d(pair[None], weight, head.on_class.bias, padding="same"))
    return head.output(F.leaky_relu(head.hidden(compared))).item()


def make(name, shape, shots):
    torch.manual_seed(0)
    support = torch.randn(EPISODES, WAYS, shots, math.prod(shape))
    return (
        METRIC_HEADS[name](shape),
        support,
        torch.randn(EPISODES, WAYS, QUERIES, math.prod(shape)),
    )


@pytest.mark.parametrize("shots", [1, 3])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("formula", [prototypical, matching, relation])
@torch.no_grad()
def test_scores_and_losses_follow_the_formulas(formula, shape, shots):
    head, support, query = make(formula.__name__, shape, shots)
    scores, losses = [], []
    for episode, label, place in itertools.product(*map(range, query.shape[:3])):
        example = query[episode, label, place]
        row = [float(formula(head, examples, example)) for examples in support[episode]]
        scores += row
        losses.append(math.log(sum(math.exp(score - row[label]) for score in row)))
    found = head(support, query.flatten(1, 2))
    assert found.shape == (EPISODES, WAYS * QUERIES, WAYS)
    assert found.flatten().tolist() == pytest.approx(scores, rel=1e-4, abs=1e-5)
    assert episode_losses(head, support, query).tolist() == pytest.approx(losses, abs=1e-3)


@pytest.mark.parametrize("name", METRIC_HEADS)
def test_a_querys_scores_do_not_depend_on_other_queries_even_in_training(name):
    head, support, query = make(name, SHAPES[0], shots=2)
    query = query.flatten(1, 2)
    torch.testing.assert_close(head(support[:1], query[:1, :1]), head(support, query)[:1, :1])


@pytest.mark.parametrize("name", METRIC_HEADS)
def test_zero_embeddings_have_finite_losses_and_gradients(name):
    head, support, query = make(name, SHAPES[1], shots=2)
    support, query = support.zero_().requires_grad_(), query.zero_().requires_grad_()
    loss = episode_losses(head, support, query).mean()
    loss.backward()
    assert loss.item() == pytest.approx(math.log(WAYS))
    assert support.grad.isfinite().all() and query.grad.isfinite().all()


@pytest.mark.parametrize("name", ["prototypical", "matching"])
def test_products_keep_full_precision_under_autocast(name):
    head, support, query = make(name, SHAPES[0], shots=2)
    with torch.autocast("cpu", torch.bfloat16):
        found = head(support, query.flatten(1, 2))
    assert torch.equal(found, head(support, query.flatten(1, 2)))
