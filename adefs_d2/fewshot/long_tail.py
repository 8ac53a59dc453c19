"""The all-classes protocol of the paper's Table 4: one classifier for base and novel classes."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from adefs_d2.fewshot.classifiers.span import LinearScorer

BATCH_SIZE = 256


def fit_balanced(
    features: Tensor, labels: Tensor, steps: int, rng: np.random.Generator
) -> LinearScorer:
    """Logistic regression on batches that draw a class first, and then one of its examples."""
    chances = 1 / torch.bincount(labels)[labels].double()
    chances /= chances.sum()
    centre = chances.float() @ features
    units = F.normalize(features - centre, dim=1)
    weight = features.new_zeros(int(labels.max()) + 1, features.shape[1], requires_grad=True)
    bias = features.new_zeros(len(weight), requires_grad=True)
    optimiser = torch.optim.SGD([weight, bias], lr=2.0, momentum=0.9, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    with torch.enable_grad():
        for rows in rng.choice(len(labels), (steps, BATCH_SIZE), p=chances.cpu().numpy()):
            optimiser.zero_grad()
            F.cross_entropy(F.linear(units[rows], weight, bias), labels[rows]).backward()
            optimiser.step()
            schedule.step()
    return LinearScorer(centre, weight.detach(), bias.detach())
