"""The large matrix product of few-shot evaluation."""

from torch import Tensor
from torch.nn import functional as F


def inner_products(first: Tensor, second: Tensor) -> Tensor:
    """`first @ second.T`. As a convolution it runs on oneDNN: twice MKL's speed on AMD CPUs."""
    if first.is_cuda:  # there, a convolution would round to TF32
        return first @ second.T
    pixels = first[None, None].permute(0, 3, 1, 2)
    return F.conv2d(pixels, second.contiguous()[:, :, None, None])[0, :, 0].T
