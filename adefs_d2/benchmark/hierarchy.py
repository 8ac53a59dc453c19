"""WordNet chains for the classes, and the four levels cut from them."""

import logging
import re
from pathlib import Path
from typing import Any

from adefs_d2.benchmark.class_tables import read_class_column, shipped_column
from adefs_d2.common.errors import UserError, some_of
from adefs_d2.sources.records import ClassInfo

# With "entity" at depth 0, a car is: artifact, instrumentality, conveyance, wheeled vehicle.
LEVEL_DEPTHS = (4, 5, 6, 8)
NO_SENSE = "none"
_INSTALL = "Install it with: python -m nltk.downloader wordnet"
logger = logging.getLogger(__name__)


def cut_levels(chain: list[str]) -> list[str]:
    """Coarse to fine. A chain that ends early repeats its last concept."""
    return [chain[min(depth, len(chain) - 1)] for depth in LEVEL_DEPTHS] if chain else []


def read_senses(path: Path, classes: list[ClassInfo]) -> dict[int, str]:
    """The user's senses by class id, each one known to WordNet."""
    cells = read_class_column(path, "synset", classes)
    senses = {key: "_".join(sense.lower().split()) for key, sense in cells.items() if sense}
    if named := sorted(set(senses.values()) - {NO_SENSE}):
        if (wordnet := _open_wordnet()) is None:
            raise UserError(f"{path} needs nltk's WordNet. {_INSTALL}")
        if unknown := [sense for sense in named if _look_up(wordnet, sense) is None]:
            raise UserError(
                f"{path}: WordNet has no noun {some_of(map(repr, unknown))}. "
                f"Write a sense such as mouse.n.04, or {NO_SENSE}."
            )
    return senses


def find_chains(
    classes: list[ClassInfo], dataset: str, own_senses: dict[int, str]
) -> dict[int, list[str]]:
    """In order of trust: the user's sense, LVIS's, our table's, ADE's chain, the name's first."""
    senses = {item.id: item.synset for item in classes if item.synset} | own_senses
    # A chain that stops short of the root holds only the class's own name.
    chains = {item.id: item.chain if item.chain[:1] == ["entity"] else [] for item in classes}
    # Our table spells its chains out, so the papers' classes do not depend on WordNet's presence.
    shipped = shipped_column("wordnet_senses.csv", "chain", dataset, classes)
    chains |= {key: text.split(" > ") if text else [] for key, text in shipped.items()}
    chains |= {item.id: [] for item in classes if senses.get(item.id) == NO_SENSE}
    wanted = [
        item
        for item in classes
        if senses.get(item.id) != NO_SENSE
        and (item.id in senses or not (item.id in shipped or chains[item.id]))
    ]
    if not wanted:
        return chains
    wordnet = _open_wordnet()
    if wordnet is None:
        logger.warning("nltk's WordNet is absent, so some classes get no chain. %s", _INSTALL)
        return chains
    for item in wanted:
        synset = _look_up(wordnet, senses.get(item.id, "")) or _first_sense(wordnet, item.name)
        if synset is not None:
            chains[item.id] = [_concept_name(concept) for concept in _path_from_root(synset)]
    return chains


def _open_wordnet() -> Any:
    from nltk.corpus import wordnet

    try:
        wordnet.ensure_loaded()
    except LookupError:
        return None
    return wordnet


def _look_up(wordnet: Any, sense: str) -> Any:
    from nltk.corpus.reader.wordnet import WordNetError

    try:
        return wordnet.synset(sense) if re.fullmatch(r".+\.n\.0*[1-9]\d*", sense) else None
    except WordNetError:
        return None


def _first_sense(wordnet: Any, name: str) -> Any:
    """The commonest sense that is a physical thing: a photographed "seal" is not a guarantee."""
    word = re.split(r"[,(]", name)[0].strip(" _").replace(" ", "_")
    for synset in wordnet.synsets(word, pos="n"):
        if [concept.name() for concept in _path_from_root(synset)[1:2]] == ["physical_entity.n.01"]:
            return synset
    return None


def _path_from_root(synset: Any) -> list[Any]:
    """Of several paths, the longest: it makes a car a vehicle rather than a container."""
    paths = synset.hypernym_paths()
    return max(paths, key=lambda path: (len(path), [concept.name() for concept in path]))


def _concept_name(synset: Any) -> str:
    """Spelled as in ADE's chains, so that concepts from both origins coincide."""
    return ", ".join(name.replace("_", " ") for name in synset.lemma_names())
