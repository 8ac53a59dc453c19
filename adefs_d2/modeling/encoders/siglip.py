"""SigLIP (Zhai et al. 2023; Tschannen et al. 2025), which puts images and text in one space."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from adefs_d2.common.errors import UserError
from adefs_d2.modeling.encoders.base import RegionEncoder
from adefs_d2.modeling.trunks.base import Trunk

SIGLIP_2 = "google/siglip2-base-patch16-224"
SIZES = (
    *("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("image_size", "patch_size"),
)
TEXTS_AT_ONCE = 16
OWN_ATTENTION = 0.5  # the power of the pooling's own attention, which knows nothing of the box


def is_siglip(name: str) -> bool:
    """One of Google's, or a folder. A stranger's config must not choose any other repository."""
    return name.startswith("google/siglip") or (Path(name) / "config.json").is_file()


class SiglipTrunk(Trunk):
    """The image tower up to its last tokens."""

    def __init__(self, tower: Any) -> None:
        super().__init__(tower.config.hidden_size, tower.config.patch_size, (0.5,) * 3, (0.5,) * 3)
        self.embeddings, self.layers = tower.embeddings, tower.encoder
        self.norm = tower.post_layernorm
        self.trial_sizes = ((tower.config.image_size,) * 2,) * 2

    def compute(self, normalised: Tensor) -> Tensor:
        tokens = self.layers(inputs_embeds=self.embeddings(normalised)).last_hidden_state
        rows = normalised.shape[2] // self.stride
        return self.norm(tokens).transpose(1, 2).unflatten(2, (rows, -1))


class SiglipEncoder(RegionEncoder):
    """The image tower, whose attention pooling is steered to the object's cells.

    Args:
        architecture: its `SIZES`. With them it is built empty, for `load_state_dict` to assign.
    """

    def __init__(self, name: str, architecture: Mapping[str, int] | None = None) -> None:
        from transformers import SiglipVisionConfig, SiglipVisionModel  # takes seconds to import

        tower: Any
        if architecture is None:
            tower = _pretrained(SiglipVisionModel, name)
        else:
            sizes: Any = {key: architecture[key] for key in SIZES}
            with torch.device("meta"):
                tower = SiglipVisionModel(SiglipVisionConfig(**sizes))
            tower.embeddings.position_ids = torch.arange(tower.embeddings.num_positions)[None]
        super().__init__(name, SiglipTrunk(tower), tower.config.image_size)
        self.head, self._sizes = tower.head, {key: getattr(tower.config, key) for key in SIZES}

    @property
    def architecture(self) -> dict[str, Any]:
        return self._sizes

    def pool(self, cells: Tensor, weights: Tensor) -> Tensor:
        head, attention = self.head, self.head.attention
        by_head = 3, attention.num_heads, attention.head_dim
        to_query, to_key, to_value = attention.in_proj_weight.unflatten(0, by_head).unbind()
        query_bias, _, value_bias = attention.in_proj_bias.unflatten(0, by_head).unbind()
        # There is one fixed query, so the projections can be applied to it and to the result,
        # rather than to every cell.
        query = ((to_query * head.probe).sum(dim=2) + query_bias) / attention.head_dim**0.5
        logits = cells @ (query[:, :, None] * to_key).sum(dim=1).T
        means = (OWN_ATTENTION * logits + weights.log()[:, :, None]).softmax(dim=1).mT @ cells
        values = torch.einsum("rhc,hdc->rhd", means, to_value) + value_bias
        pooled = attention.out_proj(values.flatten(1))
        return pooled + head.mlp(head.layernorm(pooled))


@torch.no_grad()
def embed_texts(name: str, texts: Sequence[str]) -> Tensor:
    """(N, width) unit vectors on the CPU, from the text tower of the model `name`."""
    from transformers import AutoTokenizer, SiglipTextModel

    with torch.random.fork_rng([]):
        tower = _pretrained(SiglipTextModel, name)
    with _loading(name):
        tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # It was trained on lower case, padded to its full length, and reads the last position.
    tokens = tokenizer(
        [text.lower() for text in texts],
        padding="max_length",
        truncation=True,
        max_length=tower.config.max_position_embeddings,
        return_tensors="pt",
    ).input_ids
    vectors = [tower(input_ids=batch).pooler_output for batch in tokens.split(TEXTS_AT_ONCE)]
    return F.normalize(torch.cat(vectors), dim=1)


def _pretrained(kind: Any, name: str) -> Any:
    with _loading(name):
        tower, report = kind.from_pretrained(
            name, use_safetensors=True, dtype=torch.float32, output_loading_info=True
        )
        if report["missing_keys"]:
            raise ValueError("it is not a SigLIP model of one fixed resolution")
    return tower.eval()


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Silences the list of the other tower's unused weights, and explains a failure."""
    from transformers import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        if not is_siglip(name):
            raise ValueError("it is neither a google/siglip* name nor a model's folder")
        yield
    except Exception as error:  # transformers and the hub's client raise many unrelated kinds
        raise UserError(
            f"Could not load {name}: {str(error).partition(chr(10))[0]:.300}. Check the name in "
            "MODEL.ENCODERS and, on first use, access to huggingface.co."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
