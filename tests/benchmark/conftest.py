import pytest

from adefs_d2.benchmark import hierarchy
from adefs_d2.scenes import generate_scenes


@pytest.fixture(scope="session")
def few_scenes(tmp_path_factory):
    """Ten small generated scenes. Do not change them."""
    folder = tmp_path_factory.mktemp("few") / "scenes"
    generate_scenes(folder, images=10, size=(64, 80))
    return folder


@pytest.fixture
def wordnet():
    return hierarchy._open_wordnet() or pytest.skip("nltk's WordNet is not installed")
