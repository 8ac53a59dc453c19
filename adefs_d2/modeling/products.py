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


def freeze_linear_layers(network: nn.Module) -> None:
    """Put a `FrozenLinear` with the same weights in the place of each plain linear layer."""
    for name, layer in list(network.named_modules()):
        if type(layer) is nn.Linear:
            frozen = FrozenLinear(layer.in_features, layer.out_features, device="meta")
            frozen.weight, frozen.bias = layer.weight, layer.bias
            network.set_submodule(name, frozen)
