"""Convolution with unknown borders, made diagonal.

A photo's edge pixels hold light from outside the frame. So the sharp picture lives on a canvas
with a margin all round, where convolution can be circular, and y is the part of it that was seen.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.operators.base import pad_reflect
from cldps_lib.operators.convolution import fft_size


def kernel_gains(kernel: Tensor, size: tuple[int, ...]) -> Tensor:
    """The spectrum (B, 1, ·, ·) of kernels (B, n, n), with their origin moved to the corner."""
    n = kernel.shape[-1]
    padded = F.pad(kernel, (0, size[1] - n, 0, size[0] - n))
    return torch.fft.rfft2(padded.roll((-(n // 2), -(n // 2)), (-2, -1)))[:, None]


def central_lags(spectrum: Tensor, size: tuple[int, ...], n: int) -> Tensor:
    """The inverse of `kernel_gains`: the n×n lags about 0 of a spectrum (B, ·, ·)."""
    rows, columns = ((torch.arange(n, device=spectrum.device) - n // 2) % side for side in size)
    return torch.fft.irfft2(spectrum, size)[:, rows[:, None], columns]


def frequencies(size: tuple[int, ...], like: Tensor) -> tuple[Tensor, Tensor]:
    """The row and column frequencies of `rfft2`, in radians a pixel."""
    rows, columns = torch.fft.fftfreq(size[0]), torch.fft.rfftfreq(size[1])
    return (2 * torch.pi * rows[:, None]).to(like), (2 * torch.pi * columns).to(like)


def gradient_power(size: tuple[int, ...], like: Tensor) -> Tensor:
    """The squared gain of the finite-difference gradient, at each frequency."""
    rows, columns = frequencies(size, like)
    return 4 - 2 * rows.cos() - 2 * columns.cos()


class Canvas:
    """Pictures y (B, C, H, W) with room around them for an n×n kernel."""

    def __init__(self, y: Tensor, n: int) -> None:
        self.y, self.size = y, fft_size(*(side + n - 1 for side in y.shape[-2:]))
        self.corner = tuple(
            (big - side) // 2 for big, side in zip(self.size, y.shape[-2:], strict=True)
        )
        (top, left), (height, width) = self.corner, y.shape[-2:]
        self.frame = (..., slice(top, top + height), slice(left, left + width))

    def extended(self) -> Tensor:
        """y mirrored into the margin, and cross-faded where the canvas wraps round."""
        x = self.y
        for size in reversed(self.size):
            margin = size - x.shape[-1]
            wide = pad_reflect(x, (0, 0), (margin, margin))
            fade = (2 * (torch.arange(margin).to(x) + 0.5) / max(margin, 1) - 0.5).clamp(0, 1)
            x = torch.cat([x, wide[..., size:].lerp(wide[..., :margin], fade)], -1).mT
        return x.roll(self.corner, (-2, -1))

    def blurred(self, x: Tensor, kernel: Tensor) -> Tensor:
        """A canvas x, circularly convolved with kernels (B, n, n)."""
        return torch.fft.irfft2(kernel_gains(kernel, self.size) * torch.fft.rfft2(x), self.size)

    def filled(self, blurred: Tensor) -> Tensor:
        """A blurred canvas, overwritten in place with y where that was seen."""
        blurred[self.frame] = self.y
        return blurred
