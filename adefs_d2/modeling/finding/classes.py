"""The taught classes: how their members look, how large they are, and how the user boxes them."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from adefs_d2.modeling.finding.exemplars import Exemplars, cluster_means
from adefs_d2.modeling.finding.regions import sides_of
from adefs_d2.modeling.finding.tiling import zoom_for

# The least weight of everyday photos beside the examples' own. With less, a class that fills its
# photos is taken for what all cells share.
GENERIC_SHARE = 0.6
MAX_SURROUNDINGS = 4096
# Added to each variance, in mean variances. Strong whitening tells similar classes apart, and
# weak whitening holds a varied class together.
FINE, COARSE = 1.0, 10.0
CLASS_PARTS = 40  # as many as five examples have
RIDGE_PENALTY = 0.3
USUAL_LIKENESS = 0.4  # of a member to its class, until there are examples to leave out
SAFE_SHARE = 0.7  # of a member's likeness; anything more alike may be an unboxed object
USUAL_SHAPE_SPREAD, USUAL_COLOUR_SPREAD = (0.6, 0.5, 0.15), (0.15, 0.12, 0.12)
EVEN_SIZE = 0.35  # the spread of a log side, below which one box fits most of a class
CLASS_DOUBT = 3  # examples' worth of weight that all classes have in the estimate for one


class Whitening:
    """Removes what the cells of all photos share, and evens out the ways in which they differ."""

    def __init__(self, own: Tensor, generic: Tensor, generic_share: float) -> None:
        parts = (own, 1 - generic_share), (generic, generic_share)
        weights = torch.cat([torch.full((len(rows),), share / len(rows)) for rows, share in parts])
        cells = torch.cat([own, generic])
        self.centre = weights @ cells
        variances, self.axes = torch.linalg.eigh(cells.T.cov(correction=0, aweights=weights))
        self.scales = [(variances + n * variances.mean()).rsqrt() for n in (FINE, COARSE)]

    def __call__(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Unit vectors in the fine and in the coarse space."""
        turned = (vectors - self.centre) @ self.axes
        fine, coarse = (F.normalize(turned * scale, dim=-1) for scale in self.scales)
        return fine, coarse

    @classmethod
    def of(cls, exemplars: Exemplars, generic: Tensor) -> Self:
        """From the examples' photos, and everyday ones, which count for more if those are few."""
        own = surroundings_of(exemplars)
        scenes = len(exemplars.surroundings[exemplars.in_scene, 0].unique(dim=0))
        return cls(own, generic, max(GENERIC_SHARE, 2 / (2 + scenes)))


def surroundings_of(exemplars: Exemplars) -> Tensor:
    """The clusters of the examples' photos. Each photo counts once."""
    rows = exemplars.surroundings
    first_of_photo = {tuple(row.tolist()): n for n, row in enumerate(rows[:, 0, :16])}
    cells = rows[list(first_of_photo.values())].flatten(0, 1)
    return cells[:: math.ceil(len(cells) / MAX_SURROUNDINGS)].float()


@dataclass
class Spread:
    """A normal distribution for each class and each column, with the doubt of few examples."""

    means: Tensor
    variances: Tensor

    @classmethod
    def of(cls, values: Tensor, members: Tensor, usual: tuple[float, ...]) -> Self:
        """`members` is (classes, N): 1 where a row is one of a class's."""
        counts = members.sum(dim=1, keepdim=True).clamp(min=1)
        means = members @ values / counts
        squares = members @ (values - members.T @ means).square()
        pooled = (squares.sum(dim=0) + torch.tensor(usual).square()) / ((counts - 1).sum() + 1)
        variances = (squares + CLASS_DOUBT * pooled) / (counts - 1 + CLASS_DOUBT)
        return cls(means, variances * (1 + 1 / counts))


class BoxHabit:
    """How far outside an object's outline this user draws each side of a box."""

    LIMITS = -0.3, 0.6  # of a margin; past them, it is the outline that is wrong
    CLASS_RANGE, CLASS_DOUBT, SIDE_DOUBT = 0.1, 6, 5

    def __init__(self, margins: Tensor, members: Tensor) -> None:
        margins, count = margins.clamp(*self.LIMITS), int(members.sum())
        usual = margins[members.any(dim=0)].quantile(0.5, dim=0) if count else torch.zeros(4)
        even = (usual + usual.roll(2)) / 2  # a few examples do not show that opposite sides differ
        usual = torch.lerp(even, usual, count / (count + self.SIDE_DOUBT)) * count / (count + 0.5)
        own = members @ (margins - usual).clamp(-self.CLASS_RANGE, self.CLASS_RANGE)
        self.margins = usual + own / (members.sum(dim=1, keepdim=True) + self.CLASS_DOUBT)

    def __call__(self, boxes: Tensor, classes: Tensor) -> Tensor:
        """The boxes that the user would draw, from the corners of the masks."""
        outwards = sides_of(boxes).repeat(1, 2) * torch.tensor([-1, -1, 1, 1])
        return boxes + outwards * self.margins[classes]


class TaughtClasses:
    """Fitted in closed form, in about a tenth of a second.

    Args:
        classes: (N,) each example's class. Each number from 0 to the largest must occur.
        generic: (M, D) the trunk's features of everyday photos.
        whitening: to use in place of the examples' own.
    """

    def __init__(
        self,
        exemplars: Exemplars,
        classes: Tensor,
        generic: Tensor,
        whitening: Whitening | None = None,
    ) -> None:
        members = (classes == torch.arange(int(classes.max()) + 1)[:, None]).float()
        self.classes, self.counts = classes, members.sum(dim=1)
        self.whitening = whitening or Whitening.of(exemplars, generic)
        fine, self.examples = self.whitening(exemplars.vectors)
        self.fine_prototypes = F.normalize(members @ fine, dim=1)
        self.prototypes = F.normalize(members @ self.examples, dim=1)
        parts = (exemplars.parts[own.bool()].flatten(0, 1).float() for own in members)
        self.parts = self.whitening(torch.stack([cluster_means(p, CLASS_PARTS) for p in parts]))[1]
        penalty = RIDGE_PENALTY * torch.eye(fine.shape[1])
        self.ridge = torch.linalg.solve(fine.T @ fine + penalty, (members @ fine).T)
        self.typical = self._typical_likeness(members)
        around = self.whitening(surroundings_of(exemplars))[1]
        others = torch.cat([around, self.whitening(generic)[1]])
        self.background = others[self.relative_heat(others @ self.prototypes.T) < SAFE_SHARE]
        heat, owners = (around @ self.prototypes.T / self.typical).max(dim=1)
        # A class that is all over the examples' photos, boxed or not, will be common in others.
        self.prevalence = owners[heat >= SAFE_SHARE].bincount(minlength=len(self)) / len(around)

        in_scenes = members * exemplars.in_scene
        self.has_size = in_scenes.any(dim=1)
        measured = in_scenes.where(self.has_size[:, None], members)
        self.shapes = Spread.of(exemplars.shapes, measured, USUAL_SHAPE_SPREAD)
        self.has_even_size = self.has_size & (self.shapes.variances[:, 0].sqrt() < EVEN_SIZE)
        self.colours = Spread.of(exemplars.colours, members, USUAL_COLOUR_SPREAD)
        self.photo_sides = measured @ exemplars.photo_sides / measured.sum(dim=1)
        self.habit = BoxHabit(exemplars.margins, in_scenes)

    def __len__(self) -> int:
        return len(self.counts)

    def relative_heat(self, likeness: Tensor) -> Tensor:
        """From (N, classes) cosines to the best of them, where a typical member has 1."""
        return (likeness / self.typical).amax(dim=1)

    def expected_sizes(self, height: int, width: int) -> Tensor:
        """(2, classes) log sides over this photo's: at the examples' share, and at their pixels.

        A larger photo may be the same scene in more detail, or more of the scene.
        """
        shares = self.shapes.means[:, 0]
        return torch.stack([shares, shares + self.photo_sides - math.log(height * width) / 2])

    def usual_sides(self, height: int, width: int) -> Tensor:
        """(classes, 2) widths and heights in a photo of this size."""
        size, aspect = self.shapes.means[:, :2].T
        return (
            torch.stack([size + aspect / 2, size - aspect / 2], dim=1).exp()
            * (height * width) ** 0.5
        )

    def zooms(self, height: int, width: int, *, is_same_scene: bool) -> list[int]:
        """The zooms past 1 that small classes need. In the same scene, only their shares count."""
        sizes = self.expected_sizes(height, width)[: 1 if is_same_scene else 2]
        sides = sizes.amin(dim=0)[self.has_size].exp() * (height * width) ** 0.5
        return sorted({zoom_for(side, height, width) for side in sides.tolist()} - {1})

    def _typical_likeness(self, members: Tensor) -> Tensor:
        """For each class, the mean cosine of an example with the mean of its classmates."""
        classmates = (members @ self.examples)[self.classes] - self.examples
        left_out = F.cosine_similarity(classmates, self.examples)
        tested = members * (self.counts > 1)[:, None]
        sums, counts = tested @ left_out, tested.sum(dim=1)
        overall = (sums.sum() + 2 * USUAL_LIKENESS) / (counts.sum() + 2)
        return ((sums + CLASS_DOUBT * overall) / (counts + CLASS_DOUBT)).clamp(min=0.15)
