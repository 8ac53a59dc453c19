import nltk.corpus
import pytest
from nltk.corpus.util import LazyCorpusLoader

from adefs_d2.benchmark.class_tables import TABLES
from adefs_d2.benchmark.hierarchy import cut_levels, find_chains, read_senses
from adefs_d2.common.errors import UserError
from adefs_d2.common.tables import read_table
from adefs_d2.sources import ClassInfo

OWN_CHAIN = ["entity", "thing"]


@pytest.fixture
def senses(tmp_path):
    def read(sense):
        (path := tmp_path / "senses.csv").write_text(f"name,synset\nmouse,{sense}\n")
        return read_senses(path, [ClassInfo(1, "mouse")])

    return read


def test_a_short_chain_repeats_its_last_concept():
    assert cut_levels(list("abcdefghijk")) == list("efgi")
    assert cut_levels(list("abcdef")) == list("efff")
    assert cut_levels([]) == []


def test_a_cars_levels(wordnet):
    [chain] = find_chains([ClassInfo(1, "car")], "coco", {}).values()
    levels = [concept.split(",")[0] for concept in cut_levels(chain)]
    assert levels == ["artifact", "instrumentality", "conveyance", "wheeled vehicle"]


def test_the_order_of_trust(wordnet, senses):
    def concepts(dataset, own=None, **known):
        return find_chains([ClassInfo(1, "mouse", **known)], dataset, own or {})[1]

    assert "rodent, gnawer" in concepts("other")
    assert concepts("other", chain=OWN_CHAIN) == OWN_CHAIN
    assert "electronic device" in concepts("coco", chain=OWN_CHAIN)
    assert "rodent, gnawer" in concepts("coco", synset="mouse.n.01")
    assert "electronic device" in concepts("coco", senses("Mouse.N.04"), synset="mouse.n.01")
    assert concepts("coco", senses("none"), chain=OWN_CHAIN) == []


def test_names_take_a_physical_sense_or_none(wordnet):
    names = ["lamps, lights", "bat_(animal)", "idea", "<b>", "a$_$", "../x", "", "("]
    classes = [ClassInfo(n, name, synset="absent.n.01") for n, name in enumerate(names)]
    chains = list(find_chains(classes, "other", {}).values())
    assert [chain[-1] for chain in chains[:2]] == ["lamp", "bat, chiropteran"]
    assert not any(chains[2:])


@pytest.mark.parametrize("sense", ["mouse", "mouse.n.99", "mouse.n.00", "mouse.v.01", "moose.n.x"])
def test_a_wrong_sense_is_refused(wordnet, senses, sense):
    with pytest.raises(UserError, match=f"senses.csv: WordNet has no noun '{sense}'"):
        senses(sense)


def test_without_wordnet_only_overrides_are_refused(monkeypatch, caplog, senses):
    absent = LazyCorpusLoader("absent_corpus", nltk.corpus.WordNetCorpusReader, None)
    monkeypatch.setitem(vars(nltk.corpus), "wordnet", absent)
    assert "electronic device" in find_chains([ClassInfo(1, "mouse")], "coco", {})[1]
    assert not caplog.text
    classes = [ClassInfo(1, "mouse"), ClassInfo(2, "cat", OWN_CHAIN)]
    assert find_chains(classes, "other", {}) == {1: [], 2: OWN_CHAIN}
    assert "nltk.downloader wordnet" in caplog.text
    with pytest.raises(UserError, match="needs nltk's WordNet"):
        senses("mouse.n.04")


def test_the_shipped_chains_are_wordnets(wordnet):
    rows = [row for _, row in read_table(TABLES / "wordnet_senses.csv", "chain")]
    classes = [ClassInfo(number, "", synset=row["synset"]) for number, row in enumerate(rows)]
    chains = find_chains(classes, "other", {}).values()
    assert [" > ".join(chain) for chain in chains] == [row["chain"] for row in rows]
