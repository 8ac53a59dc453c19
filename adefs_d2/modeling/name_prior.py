"""The part of a recogniser's head that comes from its classes' names."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

BORROWED_SHARE = 0.75
# The log-odds of a class without examples, against all taught classes, are a weighted sum. Its
# weights were fitted by logistic regression on development classes.
OWN_WEIGHT = 70.0  # of the region's cosine with the name
USUAL_WEIGHT = -18.0  # of that of the likeliest taught class's examples
RIVAL_WEIGHT = -27.0  # of the region's cosine with that class's own name
UNTRUSTED_COSINE = 0.05  # takes the place of that one where the examples do not bear it out
FAMILIARITY_WEIGHT, BIAS = -4.6, -1.2
MOST_FOR_EXAMPLES = -2.0  # the log-odds that a taught class's typical example may give
MEMBERS_COSINE, MEMBERS_SPREAD = 0.085, 0.032  # of a class's objects with its name


def with_borrowed(scores: Tensor, trust: Tensor) -> Tensor:
    """The names' (N, classes) scores, where an untrusted class gets most of the best one.

    Otherwise a class with a useless name would lose its members to a lookalike with a good one.
    """
    return scores + BORROWED_SHARE * (1 - trust) * scores.amax(dim=1, keepdim=True)


class NamePrior(nn.Module):
    """For T taught classes and U classes that have only a name, on SigLIP's D-wide vector.

    It is built with zeros, for stored weights to replace. `fitted` makes a real one.
    """

    slopes: Tensor  # (T, D): what the names add to the taught classes' logits
    trust: Tensor  # (T,)
    untaught: Tensor  # (U, D): the other names' vectors, times their weight
    rivals: Tensor  # (T, D): the taught classes' names, likewise
    biases: Tensor  # (T, U): the rest of the log-odds, by likeliest taught class

    def __init__(self, taught: int, untaught: int, width: int) -> None:
        super().__init__()
        self.register_buffer("slopes", torch.zeros(taught, width))
        self.register_buffer("trust", torch.zeros(taught))
        self.register_buffer("untaught", torch.zeros(untaught, width))
        self.register_buffer("rivals", torch.zeros(taught, width))
        self.register_buffer("biases", torch.zeros(taught, untaught))

    @classmethod
    def fitted(cls, slopes: Tensor, names: Tensor, trust: Tensor, class_means: Tensor) -> Self:
        """From (T + U, D) `names`, the (T,) `trust` in them, and the examples' (T, D) means."""
        taught, untaught = names.tensor_split([len(trust)])
        prior = cls(len(taught), *untaught.shape)
        prior.slopes, prior.trust, prior.untaught = slopes, trust, OWN_WEIGHT * untaught
        prior.rivals = RIVAL_WEIGHT * trust[:, None] * taught
        doubts = RIVAL_WEIGHT * UNTRUSTED_COSINE * (1 - trust[:, None])
        prior.biases = USUAL_WEIGHT * class_means @ untaught.T + doubts + BIAS
        # The examples are known to be of other classes, so a name that fits them is held back.
        typical = torch.full_like(trust, 0.5)
        odds = prior.log_odds(class_means, torch.eye(len(trust)), typical)
        prior.biases -= (odds - MOST_FOR_EXAMPLES).relu()
        return prior

    def log_odds(self, vectors: Tensor, taught: Tensor, familiarity: Tensor) -> Tensor:
        """(N, U), given the (N, T) probabilities among the `taught` classes alone."""
        rival = (taught * F.linear(vectors, self.rivals)).sum(dim=1)
        shared = rival + FAMILIARITY_WEIGHT * familiarity
        return F.linear(vectors, self.untaught) + taught @ self.biases + shared[:, None]

    def forward(
        self, logits: Tensor, familiarity: Tensor, encoded: Tensor
    ) -> tuple[Tensor, Tensor]:
        """(N, T + U) probabilities and (N,) familiarities, from what the examples alone give."""
        vectors = encoded[:, : self.slopes.shape[1]]  # SigLIP's comes first
        taught = (logits + with_borrowed(F.linear(vectors, self.slopes), self.trust)).softmax(dim=1)
        if not len(self.untaught):
            return taught, familiarity
        odds = self.log_odds(vectors, taught, familiarity)
        shares = F.pad(odds, (1, 0)).softmax(dim=1)
        taught, untaught = shares[:, :1] * taught, shares[:, 1:]

        # An object of a class without examples is like no example, so its name must vouch for it.
        best = F.linear(vectors, self.untaught).gather(1, odds.argmax(dim=1, keepdim=True))[:, 0]
        standard = (best / OWN_WEIGHT - MEMBERS_COSINE) / MEMBERS_SPREAD
        by_name = (1 + torch.erf(standard / 2**0.5)) / 2
        familiarity = by_name.where(untaught.amax(dim=1) > taught.amax(dim=1), familiarity)
        return torch.cat([taught, untaught], dim=1), familiarity
