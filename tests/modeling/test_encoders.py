import pytest
import torch
from torch.nn import functional as F
from transformers import AutoTokenizer, SiglipModel

from adefs_d2.common.errors import UserError
from adefs_d2.modeling.encoders import load_encoders, siglip
from adefs_d2.modeling.features import Features


def pooled_at(weights):
    """What the ROI heads leave behind, on a grid of 4 x 4 cells."""
    count = len(weights)
    return Features(torch.zeros(count, 1, 4, 4), 8, torch.zeros(count, 5), object_weights=weights)


@pytest.fixture(scope="module")
def reference(tiny_siglip):
    return SiglipModel.from_pretrained(tiny_siglip).half().float().eval()


@pytest.fixture
def windows():
    return torch.randint(256, (3, 3, 32, 32), generator=torch.Generator().manual_seed(0)).float()


@torch.no_grad()
def test_unsteered_pooling_is_siglip_s_own(tiny_siglip, reference, windows, monkeypatch):
    monkeypatch.setattr(siglip, "OWN_ATTENTION", 1.0)
    expected = reference.vision_model(pixel_values=windows / 127.5 - 1).pooler_output
    vectors = load_encoders([tiny_siglip])[0](windows, pooled_at(torch.ones(3, 16)))
    torch.testing.assert_close(vectors, F.normalize(expected), atol=1e-5, rtol=0)


@torch.no_grad()
def test_pooling_reads_only_the_object_s_cells(tiny_siglip, reference, windows, monkeypatch):
    monkeypatch.setattr(siglip, "OWN_ATTENTION", 1.0)
    tokens = reference.vision_model(pixel_values=windows / 127.5 - 1).last_hidden_state
    expected = reference.vision_model.head(tokens[:, 1:7])
    weights = F.pad(torch.ones(3, 6), (1, 9))
    vectors = load_encoders([tiny_siglip])[0](windows, pooled_at(weights))
    torch.testing.assert_close(vectors, F.normalize(expected), atol=1e-5, rtol=0)


@torch.no_grad()
def test_texts_are_embedded_as_siglip_was_trained(tiny_siglip):
    tokenizer = AutoTokenizer.from_pretrained(tiny_siglip)
    tokens = tokenizer(["red box", "a"], padding="max_length", max_length=16, return_tensors="pt")
    tower = SiglipModel.from_pretrained(tiny_siglip).text_model
    expected = F.normalize(tower(input_ids=tokens.input_ids).pooler_output)
    vectors = siglip.embed_texts(tiny_siglip, ["Red Box", "a", "far too long " * 50])
    torch.testing.assert_close(vectors[:2], expected, atol=1e-5, rtol=0)


def test_loading_leaves_the_random_state_alone(tiny_siglip):
    before = torch.get_rng_state()
    load_encoders([tiny_siglip]), siglip.embed_texts(tiny_siglip, ["box"])
    assert torch.equal(before, torch.get_rng_state())


def test_a_config_cannot_choose_any_repository_or_a_folder_without_a_model(tmp_path):
    with pytest.raises(UserError, match="ENCODERS: timm has no model"):
        load_encoders(["someone/siglip-base"])
    with pytest.raises(UserError, match="neither"):
        siglip.embed_texts("someone/siglip-base", ["box"])
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(UserError, match="Could not load"):
        load_encoders([str(tmp_path)])
