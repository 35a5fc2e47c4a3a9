"""Convolution by FFT, and with unknown borders.

A photo's edge pixels hold light from outside the frame. So the sharp picture lives on a canvas
with a margin all round, where convolution can be circular, and y is the part of it that was seen.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

from cldps_lib.nn import alike, pad_reflect, power
from cldps_lib.nn.solvers import conjugate_gradients
from cldps_lib.operators.kernels import gaussian_kernel


def to_otf(kernel: Tensor, size: tuple[int, ...]) -> Tensor:
    """The optical transfer functions (B, 1, ·, ·) of kernels (B, n, n), on a grid of `size`."""
    n = kernel.shape[-1]
    padded = F.pad(kernel, (0, size[1] - n, 0, size[0] - n))
    return torch.fft.rfft2(padded.roll((-(n // 2), -(n // 2)), (-2, -1)))[:, None]


def to_psf(spectrum: Tensor, size: tuple[int, ...], n: int) -> Tensor:
    """The inverse of `to_otf`: the n×n lags about 0 of a spectrum (B, ·, ·)."""
    rows, columns = ((torch.arange(n, device=spectrum.device) - n // 2) % side for side in size)
    return torch.fft.irfft2(spectrum, size)[:, rows[:, None], columns]


def frequencies(size: tuple[int, ...], like: Tensor) -> tuple[Tensor, Tensor]:
    """The row and column frequencies of `rfft2`, in radians a pixel."""
    rows, columns = (
        torch.fft.fftfreq(size[0], **alike(like)),
        torch.fft.rfftfreq(size[1], **alike(like)),
    )
    return 2 * torch.pi * rows[:, None], 2 * torch.pi * columns


def gradient_power(size: tuple[int, ...], like: Tensor) -> Tensor:
    """|∇|², the finite-difference gradient's squared magnitude at each frequency."""
    rows, columns = frequencies(size, like)
    return 4 - 2 * rows.cos() - 2 * columns.cos()


def best_shifts(match: Tensor, fine: int = 4) -> Tensor:
    """Where (B, 2) correlations peak, to 1/`fine` of a sample. `match` has their square spectra."""
    rows = match.shape[-2]
    wide, side = (
        F.pad(torch.fft.fftshift(match, -2), (0, 0, *[rows * (fine - 1) // 2] * 2)),
        fine * rows,
    )
    peaks = torch.fft.irfft2(torch.fft.ifftshift(wide, -2), (side, side)).flatten(1).argmax(1)
    return ((torch.stack([peaks // side, peaks % side], 1) + side // 2) % side - side // 2) / fine


def shifted(spectra: Tensor, moves: Tensor, size: tuple[int, ...]) -> Tensor:
    """The spectra (B, C, ·, ·) of the same pictures after `moves` (B, 2), down and across."""
    (rows, columns), (down, across) = frequencies(size, moves), moves.T[..., None, None, None]
    return spectra * (-1j * rows * down).exp() * (-1j * columns * across).exp()


class Canvas:
    """Pictures y (B, C, H, W) with room around them for an n×n kernel."""

    def __init__(self, y: Tensor, n: int) -> None:
        self.y, self.size = y, fft_size(*(side + n - 1 for side in y.shape[-2:]))
        self.corner = tuple(
            (big - side) // 2 for big, side in zip(self.size, y.shape[-2:], strict=True)
        )
        (top, left), (height, width) = self.corner, y.shape[-2:]
        self.frame = (..., slice(top, top + height), slice(left, left + width))

    @cached_property
    def gradient_power(self) -> Tensor:
        return gradient_power(self.size, self.y)

    def extended(self) -> Tensor:
        """y mirrored into the margin, and cross-faded where the canvas wraps round."""
        x = self.y
        for size in reversed(self.size):
            margin = size - x.shape[-1]
            wide = pad_reflect(x, (0, 0), (margin, margin))
            fade = (2 * (torch.arange(margin, **alike(x)) + 0.5) / max(margin, 1) - 0.5).clamp(0, 1)
            x = torch.cat([x, wide[..., size:].lerp(wide[..., :margin], fade)], -1).mT
        return x.roll(self.corner, (-2, -1))

    @cached_property
    def _mirrored(self) -> Tensor:
        return self.transform(self.extended())

    def scene(self, otf: Tensor) -> Tensor:
        """The spectrum of a canvas that a blur turns into y, roughly the nearest to y mirrored.

        A margin that no scene could have left makes a long kernel ring across the whole picture,
        and `wiener` would need many rounds to mend it.
        """
        (height, width), (top, left), passed = self.y.shape[-2:], self.corner, power(otf)

        def within(gain: Tensor) -> Callable[[Tensor], Tensor]:
            return lambda u: convolve(u, gain, self.size)[..., :height, :width]

        residual = self.y - self.invert(otf * self._mirrored)[self.frame]
        apply, precondition = within(passed + 0.003), within(1 / (passed + 0.03))
        u = conjugate_gradients(apply, precondition, residual, None, 2)
        return self._mirrored + otf.conj() * self.transform(F.pad(u, (left, 0, top, 0)))

    def blurred(self, x: Tensor, kernel: Tensor) -> Tensor:
        """A canvas x, circularly convolved with kernels (B, n, n)."""
        return convolve(x, to_otf(kernel, self.size), self.size)

    def transform(self, x: Tensor) -> Tensor:
        return torch.fft.rfft2(x, self.size, norm="ortho")

    def invert(self, coefficients: Tensor) -> Tensor:
        return torch.fft.irfft2(coefficients, self.size, norm="ortho")

    def filled(self, blurred: Tensor) -> Tensor:
        """A blurred canvas, overwritten in place with y where that was seen."""
        blurred[self.frame] = self.y
        return blurred

    def completed(self, blurred: Tensor) -> Tensor:
        """The same for its spectrum."""
        return self.transform(self.filled(self.invert(blurred)))

    def wiener(self, otf: Tensor, gain: Tensor, start: Tensor, mean: Tensor | float = 0) -> Tensor:
        """The spectrum mean + gain·(Y − otf·mean), with Y's margin filled twice from `start`."""
        for _ in range(2):
            start = mean + gain * (self.completed(otf * start) - otf * mean)
        return start


def fft_size(*sides: int) -> tuple[int, ...]:
    return tuple(next_fast_len(side, real=True) for side in sides)


def convolve(x: Tensor, otf: Tensor, size: Sequence[int]) -> Tensor:
    """Circular convolution of x, padded with zeros to `size`."""
    return torch.fft.irfft2(torch.fft.rfft2(x, size) * otf, size)


def convolve_valid(x: Tensor, kernel: Tensor) -> Tensor:
    """The part of kernel ∗ x that needs nothing from outside x."""
    (h, w), size = kernel.shape[-2:], fft_size(*x.shape[-2:])
    blurred = convolve(x, torch.fft.rfft2(kernel.unsqueeze(-3), size), size)
    return blurred[..., h - 1 : x.shape[-2], w - 1 : x.shape[-1]]


def cosines(kernels: list[Tensor]) -> Tensor:
    """How alike each two kernels are, a little smoothed and at any shift."""
    size, smooth = fft_size(*[2 * max(map(len, kernels)) + 9] * 2), gaussian_kernel(1, 9)
    otfs = torch.cat([to_otf(kernel[None], size)[0] for kernel in kernels]).cpu()
    otfs = otfs * to_otf(smooth[None].float(), size)[0]
    matches = torch.fft.irfft2(otfs[:, None] * otfs.conj(), size).amax((2, 3))
    norms = matches.diag().sqrt()
    return matches / norms / norms[:, None]
