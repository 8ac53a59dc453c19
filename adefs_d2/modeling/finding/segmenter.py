"""SAM 2.1 (Ravi et al., 2024): from points and boxes to masks, at any resolution.

The layers and weights are those of `transformers`. Its own forward pass takes one square size and
repeats the image for every prompt; this one gives the same masks without either.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from adefs_d2.modeling.frozen import run_frozen
from adefs_d2.modeling.products import inner_products
from adefs_d2.modeling.trunks.base import IMAGENET_MEAN, IMAGENET_STD

SIZE_MULTIPLE = 32  # of the input's sides
TRIAL_SIZES = (96, 160), (256, 128)
POINT, TOP_LEFT, BOTTOM_RIGHT = 1, 2, 3  # SAM's kinds of prompt


@dataclass
class Encoding:
    """What every prompt on one image shares. Channels come last."""

    coarse: Tensor  # (h, w, 256), at a stride of 16 pixels
    middle: Tensor  # (2h, 2w, 64)
    fine: Tensor  # (4h, 4w, 32)


@dataclass
class Masks:
    """One row a mask. The logits cover the whole image, at a stride of 4 pixels."""

    logits: Tensor  # (N, 4h, 4w)
    quality: Tensor  # (N,) SAM's own estimate of the IoU with the true outline


class Segmenter(nn.Module):
    """Wraps a `transformers.Sam2Model`. Coordinates are shares of the width and height."""

    def __init__(self, sam: Any) -> None:
        super().__init__()
        self.sam = sam
        for block in sam.vision_encoder.backbone.blocks:
            block.attn = HieraAttention(block.attn)

    def encode(self, image: Tensor) -> Encoding:
        """From (3, H, W) RGB in 0 to 255, with sides that are multiples of `SIZE_MULTIPLE`."""
        maps = run_frozen(self, self._encode, image[None], TRIAL_SIZES)
        return Encoding(*(item[0].contiguous() for item in maps))

    def at_points(self, encoding: Encoding, points: Tensor) -> Masks:
        """Three masks for each of (N, 2) points: roughly a detail, a part and the whole."""
        logits, quality = self._decode(encoding, self._prompts(points[:, None], [POINT]))
        return Masks(logits[:, 1:].flatten(0, 1), quality[:, 1:].flatten())

    def in_boxes(self, encoding: Encoding, boxes: Tensor) -> Masks:
        """One mask for each of (N, 4) boxes, given by their corners."""
        prompts = self._prompts(boxes.view(-1, 2, 2), [TOP_LEFT, BOTTOM_RIGHT])
        logits, quality = self._decode(encoding, prompts)
        return Masks(logits[:, 0], quality[:, 0])

    def _encode(self, images: Tensor) -> list[Tensor]:
        mean, std = (
            torch.tensor(v).to(images)[:, None, None] for v in (IMAGENET_MEAN, IMAGENET_STD)
        )
        pixels = ((images / 255 - mean) / std).contiguous(memory_format=torch.channels_last)
        fine, middle, coarse = self.sam.vision_encoder(pixels).fpn_hidden_states
        decoder = self.sam.mask_decoder
        maps = coarse, decoder.conv_s1(middle), decoder.conv_s0(fine)
        coarse, middle, fine = (item.permute(0, 2, 3, 1) for item in maps)
        no_mask = self.sam.prompt_encoder.no_mask_embed.weight
        return [coarse + self.sam.no_memory_embedding + no_mask, middle, fine]

    def _positions(self, points: Tensor) -> Tensor:
        return self.sam.shared_image_embedding(points)

    def _prompts(self, points: Tensor, kinds: list[int]) -> Tensor:
        points = points.to(self.sam.device)
        encoder, decoder = self.sam.prompt_encoder, self.sam.mask_decoder
        outputs = decoder.obj_score_token, decoder.iou_token, decoder.mask_tokens
        before = torch.cat([token.weight for token in outputs]).expand(len(points), -1, -1)
        after = encoder.not_a_point_embed.weight.expand(len(points), -1, -1)
        given = self._positions(points) + encoder.point_embed.weight[kinds]
        return torch.cat([before, given, after], dim=1)

    def _decode(self, encoding: Encoding, prompts: Tensor) -> tuple[Tensor, Tensor]:
        decoder = self.sam.mask_decoder
        rows, columns = encoding.coarse.shape[:2]
        centres = cell_centres(rows, columns).to(prompts.device)
        positions = self._positions(centres)[None]
        # The image keeps a batch size of 1 until the first layer has written a prompt into it.
        tokens, image = prompts, encoding.coarse.flatten(0, 1)[None]
        for layer in decoder.transformer.layers:
            if layer.skip_first_layer_pe:
                tokens = _among_tokens(layer.self_attn, tokens, tokens)
            else:
                tokens = tokens + _among_tokens(layer.self_attn, tokens + prompts, tokens)
            tokens = layer.layer_norm1(tokens)
            read = _read(layer.cross_attn_token_to_image, tokens + prompts, image, positions)
            tokens = layer.layer_norm2(tokens + read)
            tokens = layer.layer_norm3(tokens + layer.mlp(tokens))
            attention = layer.cross_attn_image_to_token
            image = layer.layer_norm4(_write(attention, tokens + prompts, tokens, image, positions))
        final = decoder.transformer
        read = _read(final.final_attn_token_to_image, tokens + prompts, image, positions)
        tokens = final.layer_norm_final_attn(tokens + read)

        heads = enumerate(decoder.output_hypernetworks_mlps, start=2)
        filters = torch.stack([head(tokens[:, number]) for number, head in heads], dim=1)
        return self._upscale(encoding, image, filters), decoder.iou_prediction_head(tokens[:, 1])

    def _upscale(self, encoding: Encoding, images: Tensor, filters: Tensor) -> Tensor:
        """The two transposed convolutions as products, with each cell's pixels kept together."""
        decoder = self.sam.mask_decoder
        rows, columns = encoding.coarse.shape[:2]
        first, second = decoder.upscale_conv1, decoder.upscale_conv2
        weights = [conv.weight.permute(2, 3, 1, 0).flatten(0, 2) for conv in (first, second)]
        middle = encoding.middle.view(rows, 2, columns, 2, -1).transpose(1, 2) + first.bias
        fine = encoding.fine.view(rows, 2, 2, columns, 2, 2, -1).permute(0, 3, 1, 4, 2, 5, 6)
        middle, fine = middle.flatten(0, 3), (fine + second.bias).flatten(0, 5)
        norm, logits = decoder.upscale_layer_norm, []
        for image, own_filters in zip(images, filters, strict=True):  # one fits the CPU's cache
            pixels = inner_products(image, weights[0]).view_as(middle).add_(middle)
            pixels = F.layer_norm(pixels, pixels.shape[1:], norm.weight, norm.bias, norm.eps)
            pixels = inner_products(F.gelu(pixels), weights[1]).view_as(fine).add_(fine)
            logits.append(own_filters @ F.gelu(pixels).T)
        blocks = torch.stack(logits).view(*filters.shape[:2], rows, columns, 2, 2, 2, 2)
        return blocks.permute(0, 1, 2, 4, 6, 3, 5, 7).flatten(5).flatten(2, 4)


class HieraAttention(nn.Module):
    """Stands in for the encoder's attention, which computes a second softmax and drops it."""

    def __init__(self, original: Any) -> None:
        super().__init__()
        self.qkv, self.proj = original.qkv, original.proj
        self.heads, self.query_stride = original.num_attention_heads, original.query_stride

    def forward(self, hidden_states: Tensor, **_: Any) -> Tensor:
        parts = list(self.qkv(hidden_states).chunk(3, dim=3))
        if self.query_stride:
            pooled = F.max_pool2d(parts[0].permute(0, 3, 1, 2), self.query_stride)
            parts[0] = pooled.permute(0, 2, 3, 1)
        query, key, value = (_by_head(part.flatten(1, 2), self.heads) for part in parts)
        attended = F.scaled_dot_product_attention(query, key, value)
        return self.proj(attended.transpose(1, 2).reshape_as(parts[0]))


def cell_centres(rows: int, columns: int) -> Tensor:
    """(rows * columns, 2): x and y as shares of the image, row by row."""
    ys, xs = ((torch.arange(count) + 0.5) / count for count in (rows, columns))
    return torch.cartesian_prod(ys, xs).flip(1)


def _by_head(tokens: Tensor, heads: int) -> Tensor:
    return tokens.unflatten(2, (heads, -1)).transpose(1, 2)


def _among_tokens(attention: Any, placed: Tensor, tokens: Tensor) -> Tensor:
    return attention(placed[None], placed[None], tokens[None])[0][0]


# A prompt has 8 tokens and the image a thousand cells. The next two functions therefore fold the
# image's projections into the tokens, which is the same attention for half the arithmetic.


def _read(attention: Any, tokens: Tensor, image: Tensor, positions: Tensor) -> Tensor:
    """The tokens attend to the image. The keys' bias is left out: the softmax cancels it."""
    heads = attention.num_attention_heads
    queries = _by_head(attention.q_proj(tokens), heads) * attention.scaling
    to_keys = attention.k_proj.weight.unflatten(0, (heads, -1))
    probes = torch.einsum("nhtd,hdc->nhtc", queries, to_keys).flatten(1, 2)
    weights = (probes @ (image + positions).mT).softmax(dim=2)
    means = (weights @ image).unflatten(1, (heads, -1))
    to_values = attention.v_proj.weight.unflatten(0, (heads, -1))
    values = torch.einsum("nhtc,hdc->nthd", means, to_values).flatten(2) + attention.v_proj.bias
    return attention.o_proj(values)


def _write(
    attention: Any, placed: Tensor, tokens: Tensor, image: Tensor, positions: Tensor
) -> Tensor:
    """The image, plus its attention to the tokens."""
    heads = attention.num_attention_heads
    keys = _by_head(attention.k_proj(placed), heads) * attention.scaling
    to_queries, bias = (part.unflatten(0, (heads, -1)) for part in attention.q_proj.parameters())
    probes = torch.einsum("nhtd,hdc->nhtc", keys, to_queries).flatten(1, 2)
    scores = (probes @ (image + positions).mT).unflatten(1, (heads, -1))
    weights = scores.add_(keys @ bias[:, :, None]).softmax(dim=2).flatten(1, 2)
    to_output = attention.o_proj.weight.unflatten(1, (heads, -1))
    values = torch.einsum("nhtd,chd->nhtc", _by_head(attention.v_proj(tokens), heads), to_output)
    values = values + attention.o_proj.bias / heads  # each head's weights add up to 1
    return (weights.mT @ values.flatten(1, 2)).add_(image)
