"""What a recogniser's classes are called or described as, and those texts' vectors."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from adefs_d2.common.errors import UserError, some_of
from adefs_d2.common.tables import read_table
from adefs_d2.fewshot.classifiers.prior import embed_classes, phrases_of
from adefs_d2.recogniser.examples import known_spelling
from adefs_d2.sources.class_names import class_key, clean_name
from adefs_d2.sources.photos import PathLike

logger = logging.getLogger(__name__)
Descriptions = PathLike | Mapping[str, str]
MAX_DESCRIBED = 5000  # classes; each takes a seventh of a second


@dataclass(frozen=True)
class Names:
    """`vectors` has a row for each of `labels`: the taught classes, then those without examples.

    Args:
        model: the SigLIP whose text tower embeds any new text.
        descriptions: by label, the texts that stand in for names.
    """

    model: str
    labels: list[str] = field(default_factory=list)
    descriptions: dict[str, str] = field(default_factory=dict)
    vectors: Tensor = field(default_factory=lambda: torch.zeros(0))

    def phrases(self, label: str) -> tuple[str, ...]:
        """What stands for a class."""
        description = self.descriptions.get(label)
        return (description,) if description else tuple(phrases_of(label))

    def revised(
        self,
        taught: Sequence[str],
        fates: Mapping[str, str | None] | None = None,
        descriptions: Mapping[str, str] | None = None,
    ) -> Self:
        """For the classes as they now are. Only a new text needs the text tower.

        Args:
            taught: the classes that have examples.
            fates: each present label's new one, or None if it goes. Of several that get the same,
                the first gives its description.
            descriptions: new ones by name, where "" means the name itself. A name that is not
                taught becomes a class without examples.
        """
        if fates is None:
            fates = {label: label for label in self.labels}
        labels = {class_key(label): label for label in taught}
        texts: dict[str, str] = {}
        for old, new in fates.items():
            if new:
                label = labels.setdefault(class_key(new), new)
                texts.setdefault(label, self.descriptions.get(old, ""))
        for name, text in (descriptions or {}).items():
            texts[labels.setdefault(class_key(name), name)] = text
        names = replace(
            self,
            labels=list(dict.fromkeys([*taught, *labels.values()])),
            descriptions={label: text for label, text in texts.items() if text},
        )
        wanted = [names.phrases(label) for label in names.labels]
        vectors = dict(zip(map(self.phrases, self.labels), self.vectors, strict=True))
        if missing := [phrases for phrases in dict.fromkeys(wanted) if phrases not in vectors]:
            vectors |= zip(missing, embed_classes(self.model, missing), strict=True)
        return replace(names, vectors=torch.stack([vectors[phrases] for phrases in wanted]))


def read_descriptions(given: Descriptions | None, known: Sequence[str]) -> dict[str, str]:
    """{name: description} from a table or a mapping. It says which names are not among `known`."""
    rows: list[tuple[str, str, str]]
    if given is None or isinstance(given, Mapping):
        rows = [("descriptions", name, text or "") for name, text in (given or {}).items()]
    else:
        rows = _table_rows(Path(given))
    if len(rows) > MAX_DESCRIBED:
        raise UserError(f"{len(rows):,} descriptions are past the limit of {MAX_DESCRIBED:,}.")
    by_key: dict[str, tuple[str, str]] = {}
    for where, name, text in rows:
        name, text = clean_name(name), " ".join(str(text).split())
        if by_key.setdefault(class_key(name), (name, text))[1] != text:
            raise UserError(f"{where}: {name!r} already has another description. Keep one.")
    descriptions = dict(by_key.values())
    if new := [name for name in descriptions if not known_spelling(name, known)]:
        logger.warning("New classes that have a name and no example: %s", some_of(new, 20, "; "))
    return descriptions


def _table_rows(path: Path) -> list[tuple[str, str, str]]:
    rows = []
    for line, row in read_table(path, "description"):
        if not row.get("name"):
            raise UserError(f"{path}, line {line}: the row needs its class's `name`.")
        rows.append((f"{path}, line {line}", row["name"], row["description"]))
    if not rows:
        raise UserError(f"{path} describes no class. Add rows below name,description.")
    return rows
