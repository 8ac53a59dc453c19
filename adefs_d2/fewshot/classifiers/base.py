"""What a few-shot classifier is."""

from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, TypeVar

from torch import Tensor

from adefs_d2.common.errors import UserError
from adefs_d2.fewshot.embeddings import Embeddings

Scorer = Callable[[Tensor], Tensor]  # from (Q, D) queries to (Q, classes) scores


class Classifier:
    """Inductive: a query's scores depend on the support set and on that query alone."""

    name: ClassVar[str]
    penalties: ClassVar[tuple[float, ...]] = ()  # tried on novel-val; the first is the default
    learns_from_base: ClassVar[bool] = False
    # With these two, `score_draws` finds `encoded` and `prior` in its embeddings.
    uses_encoders: ClassVar[bool] = False
    uses_names: ClassVar[bool] = False
    uses_examples: ClassVar[bool] = True

    def __init__(self, penalty: float | None = None) -> None:
        self.penalty = next(iter(self.penalties), 0.0) if penalty is None else penalty

    def learn(self, base: Tensor, labels: Tensor, steps: int, seed: int) -> None:
        """Called once with base-train features, if `learns_from_base`."""

    def fit(self, support: Tensor, labels: Tensor) -> Scorer:
        """`support` is (S, D); `labels` has every number from 0 to the last class."""
        raise NotImplementedError

    def score_draws(
        self, embeddings: Embeddings, draws: Sequence[Tensor], labels: Tensor
    ) -> Iterator[Tensor]:
        """For each draw of support rows, the scores of all rows."""
        for rows in draws:
            yield self.fit(embeddings.support[rows], labels)(embeddings.query)


CLASSIFIERS: dict[str, type[Classifier]] = {}
C = TypeVar("C", bound=type[Classifier])


def register_classifier(name: str) -> Callable[[C], C]:
    """Make `name` usable in FEWSHOT.CLASSIFIERS."""

    def register(classifier: C) -> C:
        if name in CLASSIFIERS:
            raise UserError(f"The classifier name {name!r} is taken. Choose another.")
        classifier.name = name
        CLASSIFIERS[name] = classifier
        return classifier

    return register
