"""Blur that is the same everywhere."""

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

from cldps_lib.errors import InputError
from cldps_lib.operators.base import Operator, pad_reflect


def fft_size(*sides: int) -> tuple[int, ...]:
    return tuple(next_fast_len(side, real=True) for side in sides)


def convolve_valid(x: Tensor, kernel: Tensor) -> Tensor:
    """The part of kernel ∗ x that needs nothing from outside x."""
    (h, w), size = kernel.shape[-2:], fft_size(*x.shape[-2:])
    product = torch.fft.rfft2(x, size) * torch.fft.rfft2(kernel.unsqueeze(-3), size)
    return torch.fft.irfft2(product, size)[..., h - 1 : x.shape[-2], w - 1 : x.shape[-1]]


class Convolution(Operator):
    """True convolution with reflected borders: an impulse comes back as the kernel, unflipped.

    `kernel` is (h, w), or (B, h, w) for one kernel a picture. Its origin is at (h // 2, w // 2).
    """

    def __init__(self, kernel: Tensor) -> None:
        if kernel.ndim not in (2, 3):
            raise InputError(f"A kernel is (h, w) or (B, h, w), not {tuple(kernel.shape)}.")
        self.kernel = kernel

    def draw(self, shape: tuple[int, int] = (256, 256)) -> Tensor:
        """The kernel, with its peak at 1."""
        kernel = self.kernel.reshape(-1, *self.kernel.shape[-2:])[0].clamp(min=0)
        return F.pad(kernel / kernel.max(), [max(15 - min(kernel.shape), 0) // 2] * 4)

    def __call__(self, x: Tensor) -> Tensor:
        h, w = self.kernel.shape[-2:]
        padded = pad_reflect(x, ((h - 1) // 2, h // 2), ((w - 1) // 2, w // 2))
        return convolve_valid(padded, self.kernel.to(x))
