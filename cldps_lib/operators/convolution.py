"""Blur that is the same everywhere."""

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from cldps_lib.errors import InputError
from cldps_lib.operators.base import Operator, pad_reflect


def fft_size(*sides: int) -> tuple[int, ...]:
    return tuple(next_fast_len(side, real=True) for side in sides)


class Convolution(Operator):
    """True convolution with reflected borders: an impulse comes back as the kernel, unflipped.

    `kernel` is (h, w), or (B, h, w) for one kernel a picture. Its origin is at (h // 2, w // 2).
    """

    def __init__(self, kernel: Tensor) -> None:
        if kernel.ndim not in (2, 3):
            raise InputError(f"A kernel is (h, w) or (B, h, w), not {tuple(kernel.shape)}.")
        self.kernel = kernel

    def __call__(self, x: Tensor) -> Tensor:
        h, w = self.kernel.shape[-2:]
        padded = pad_reflect(x, ((h - 1) // 2, h // 2), ((w - 1) // 2, w // 2))
        size = fft_size(*padded.shape[-2:])
        gain = torch.fft.rfft2(self.kernel.to(x).unsqueeze(-3), size)
        full = torch.fft.irfft2(torch.fft.rfft2(padded, size) * gain, size)
        return full[..., h - 1 : padded.shape[-2], w - 1 : padded.shape[-1]]
