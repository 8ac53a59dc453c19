"""WordNet chains for the classes, and the four levels cut from them."""

import logging
import re
from pathlib import Path
from typing import Any

from adefs_d2.benchmark.class_tables import read_class_column, shipped_column
from adefs_d2.common.errors import UserError
from adefs_d2.sources.records import ClassInfo

# With "entity" at depth 0, a car is: artifact, instrumentality, conveyance, wheeled vehicle.
LEVEL_DEPTHS = (4, 5, 6, 8)
NO_SENSE = "none"
_INSTALL = "Install it with: python -m nltk.downloader wordnet"
logger = logging.getLogger(__name__)


def cut_levels(chain: list[str]) -> list[str]:
    """Coarse to fine. A chain that ends early repeats its last concept."""
    return [chain[min(depth, len(chain) - 1)] for depth in LEVEL_DEPTHS] if chain else []


def find_chains(
    classes: list[ClassInfo], all_classes: list[ClassInfo], dataset: str, overrides: Path | None
) -> dict[int, list[str]]:
    """In order of trust: the user's sense, our table's, the dataset's own, the name's first."""
    own_senses = read_class_column(overrides, "synset", all_classes) if overrides else {}
    own_senses = {key: sense.lower() for key, sense in own_senses.items() if sense}
    senses = shipped_column("wordnet_senses.csv", "synset", dataset, classes) | own_senses
    # A chain that stops short of the root holds only the class's own name.
    chains = {item.id: item.chain if item.chain[:1] == ["entity"] else [] for item in classes}
    chains |= {item.id: [] for item in classes if senses.get(item.id) == NO_SENSE}
    wanted = [
        item
        for item in classes
        if senses.get(item.id) != NO_SENSE and (item.id in senses or not chains[item.id])
    ]
    if not wanted:
        return chains
    wordnet = _open_wordnet()
    if wordnet is None:
        if any(item.id in own_senses for item in wanted):
            raise UserError(f"{overrides} needs nltk's WordNet. {_INSTALL}")
        logger.warning("nltk's WordNet is absent, so only the dataset's chains count. %s", _INSTALL)
        return chains
    for item in wanted:
        synset = _look_up(wordnet, senses.get(item.id) or item.synset)
        if synset is None and item.id in own_senses:
            raise UserError(
                f"{overrides}: WordNet has no noun {own_senses[item.id]!r} (for {item.name!r}). "
                f"Write a sense such as mouse.n.04, or {NO_SENSE}."
            )
        synset = synset or _first_sense(wordnet, item.name)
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
