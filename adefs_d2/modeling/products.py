"""Large matrix products. As 1x1 convolutions they run on oneDNN: twice MKL's speed on AMD CPUs."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def inner_products(first: Tensor, second: Tensor, bias: Tensor | None = None) -> Tensor:
    """`first @ second.T + bias`, for matrices."""
    if first.is_cuda:  # there, a convolution would round to TF32
        return F.linear(first, second, bias)
    pixels = first[None, None].permute(0, 3, 1, 2)
    return F.conv2d(pixels, second.contiguous()[:, :, None, None], bias)[0, :, 0].T


class FrozenLinear(nn.Linear):
    """For the layers of a frozen transformer, which are nearly all of its time."""

    def forward(self, tokens: Tensor) -> Tensor:
        if torch.compiler.is_exporting() or torch.is_autocast_enabled(tokens.device.type):
            return super().forward(tokens)
        products = inner_products(tokens.reshape(-1, self.in_features), self.weight, self.bias)
        return products.reshape(*tokens.shape[:-1], -1)
