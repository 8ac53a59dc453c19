"""Fits a `Scorer` to a table of cues."""

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.nn import functional as F

from adefs_d2.modeling.finding.scorers import Scorer, Unit

# The cues' names, their values, the targets, and weights that add up to 1.
Table = tuple[list[str], np.ndarray, np.ndarray, np.ndarray]
HIDDEN, HIDDEN_PENALTY, NETWORK_SHARE = 32, 1e-4, 0.7
STEPS, BATCH = 3000, 512


def fit_logistic(table: Table, penalty: float) -> Scorer:
    names, values, targets, weights = table
    means, spreads = _moments(values, weights)
    # A graded target is a positive and a negative row, each with its share of the weight.
    graded = np.flatnonzero(targets)
    rows = np.concatenate([values, values[graded]])
    shares = np.concatenate([weights * (1 - targets), (weights * targets)[graded]])
    model = LogisticRegression(C=1 / penalty, solver="newton-cholesky")
    model.fit((rows - means) / spreads, np.arange(len(rows)) >= len(values), shares)
    slopes = model.coef_[0] / spreads
    return _scorer(names, slopes, model.intercept_[0] - slopes @ means)


def fit_with_hidden_layer(table: Table, penalty: float) -> Scorer:
    """A blend of the regression and a small network, which alone is worse on an unseen task."""
    names, values, targets, weights = table
    means, spreads = _moments(values, weights)
    inputs, wanted = torch.from_numpy((values - means) / spreads), torch.from_numpy(targets)
    # Objects are rare among the masks, so they are drawn more often and then weigh less.
    odds = 1 + 9 * (wanted > 0)
    chances = torch.from_numpy(weights) * odds
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.manual_seed(0)
        first, last = nn.Linear(len(names), 1 + HIDDEN), nn.Linear(HIDDEN, 1)
        nn.init.constant_(last.bias, -3)
        optimiser = torch.optim.Adam([*first.parameters(), *last.parameters()], 0.02)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
        for rows in torch.multinomial(chances, STEPS * BATCH, replacement=True).view(STEPS, BATCH):
            sums = first(inputs[rows])
            logits = sums[:, 0] + last(F.silu(sums[:, 1:]))[:, 0]
            shares = chances.sum() / odds[rows]
            loss = F.binary_cross_entropy_with_logits(logits, wanted[rows], shares)
            loss += HIDDEN_PENALTY * (first.weight[1:].square().sum() + last.weight.square().sum())
            optimiser.zero_grad()
            (loss + penalty / 2 * first.weight[0].square().sum()).backward()
            optimiser.step()
            schedule.step()
    slopes = first.weight.detach().numpy() / spreads
    biases = first.bias.detach().numpy() - slopes @ means
    plain, share = fit_logistic(table, penalty), NETWORK_SHARE
    blended = _scorer(
        names,
        share * slopes[0] + (1 - share) * np.array(list(plain.weights.values())),
        share * (biases[0] + last.bias.item()) + (1 - share) * plain.bias,
    )
    blended.hidden = [
        Unit([round(x, 3) for x in own], round(bias, 3), round(share * gain, 3))
        for own, bias, gain in zip(
            slopes[1:].tolist(), biases[1:].tolist(), last.weight[0].tolist(), strict=True
        )
    ]
    return blended


def fit_softmax(table: Table, penalty: float = 2e-3) -> Scorer:
    names, values, targets, weights = table
    spreads = values.std(axis=(0, 1))

    def cost(slopes: np.ndarray) -> float:
        right = log_softmax(values @ (slopes / spreads), axis=1)[np.arange(len(targets)), targets]
        return penalty * slopes @ slopes - weights @ right

    return _scorer(names, minimize(cost, np.zeros(len(names))).x / spreads, 0)


def _moments(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    means = weights @ values
    return means, np.sqrt(weights @ (values - means) ** 2)


def _scorer(names: list[str], slopes: np.ndarray, bias: float) -> Scorer:
    weights = {name: round(float(slope), 3) for name, slope in zip(names, slopes, strict=True)}
    return Scorer(weights, round(float(bias), 3))
