"""Large matrix products. As 1x1 convolutions they run on oneDNN: twice MKL's speed on AMD CPUs."""

from torch import Tensor
from torch.nn import functional as F


def inner_products(first: Tensor, second: Tensor) -> Tensor:
    """`first @ second.T`, for matrices."""
    if first.is_cuda:  # there, a convolution would round to TF32
        return F.linear(first, second)
    pixels = first[None, None].permute(0, 3, 1, 2)
    return F.conv2d(pixels, second.contiguous()[:, :, None, None])[0, :, 0].T
