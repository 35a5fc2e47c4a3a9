"""Toy problems whose likelihood gradient is known, to hold an encoder's against (CL-DPS, app. I).

Here pictures are grey and x_t = √ᾱ_t·x₀ + σ_t·ε, as in the paper.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from cldps_lib.diffusion import alpha_bars
from cldps_lib.operators import Convolution, gaussian_kernel, gradient_power, path_kernel, to_otf

SIDE, TRAINING, HELD_OUT = 96, 1000, 100
GAUSSIAN_NOISE = 0.05  # the std of the Gaussian toy's measurement noise

Drawn = tuple[Tensor, ...]
Toy = Callable[[np.ndarray, np.ndarray, np.random.Generator], Drawn]
"""(picture numbers, timesteps, rng) to x_t, y and the true gradient, each (B, 1, 96, 96)."""


def timesteps(count: int = 50) -> np.ndarray:
    """Timesteps evenly spaced in log σ_t. The first few coincide: the schedule is coarse there."""
    log_sigmas = (1 - alpha_bars()).log().numpy() / 2
    wanted = np.linspace(log_sigmas[0], log_sigmas[-1], count)
    return np.abs(log_sigmas - wanted[:, None]).argmin(1)


@cache
def toy_picture(number: int) -> Tensor:
    """Three to six blobs, a few straight edges and some noise, scaled to [0, 1]."""
    rng = np.random.default_rng([1, number])
    rows, columns = np.mgrid[:SIDE, :SIDE]
    picture = 0.03 * rng.standard_normal((SIDE, SIDE))
    for _ in range(rng.integers(3, 7)):
        (row, column), width = rng.uniform(0, SIDE, 2), rng.uniform(4, 16)
        distance = np.hypot(rows - row, columns - column)
        picture += rng.uniform(0.3, 1) * np.exp(-((distance / width) ** 2) / 2)
    for _ in range(rng.integers(1, 4)):
        (row, column), (down, right) = rng.uniform(0, SIDE, 2), rng.standard_normal(2)
        picture += rng.uniform(0.1, 0.4) * ((rows - row) * down + (columns - column) * right > 0)
    return torch.from_numpy((picture - picture.min()) / np.ptp(picture)).float()[None]


@cache
def toy_kernel(number: int) -> Tensor:
    rng = np.random.default_rng([2, number])
    if rng.random() < 0.5:
        return gaussian_kernel(rng.uniform(0.6, 2), 5).float()
    return path_kernel(rng, rng.uniform(0.5, 0.9), 5).float()


def _draws(
    numbers: np.ndarray, t: np.ndarray, rng: np.random.Generator, count: int
) -> list[Tensor]:
    """The pictures' kernels, √ᾱ_t, σ_t, and `count` white noises."""
    alpha_bar = alpha_bars()[t].view(-1, 1, 1, 1)
    white = rng.standard_normal((count, len(numbers), 1, SIDE, SIDE), dtype=np.float32)
    kernels = torch.stack([toy_kernel(int(n)) for n in numbers])
    return [kernels, alpha_bar.sqrt().float(), (1 - alpha_bar).sqrt().float(), torch.tensor(white)]


def paper_toy(numbers: np.ndarray, t: np.ndarray, rng: np.random.Generator) -> Drawn:
    """Eq. 57 to 59. It blurs x_t, not x₀, so its gradient is only filtered measurement noise."""
    kernels, signal, sigma, white = _draws(numbers, t, rng, 2)
    blur = Convolution(kernels)
    x_t = signal * torch.stack([toy_picture(int(n)) for n in numbers]) + sigma * white[0]
    y = blur(x_t) + sigma * white[1]
    return x_t, y, blur.adjoint(y - blur(x_t)) / sigma**2


def gaussian_spectrum() -> Tensor:
    """The Gaussian toy's variance at each frequency: falling like a photo's."""
    return 0.02 / (gradient_power((SIDE, SIDE), torch.empty(0)) + 0.01)


def gaussian_denoiser(x: Tensor, sigma: float | Tensor) -> Tensor:
    """The Gaussian toy's exact prior, for x = x₀ + σn: Wiener's filter."""
    power = gaussian_spectrum().to(x)
    return torch.fft.irfft2(torch.fft.rfft2(x) * power / (power + sigma**2))


def gaussian_pairs(numbers: np.ndarray, rng: np.random.Generator) -> Drawn:
    """x₀ and y of the Gaussian toy."""
    kernels, _, _, white = _draws(numbers, 0 * numbers, rng, 2)
    x_0 = gaussian_spectrum().sqrt() * torch.fft.rfft2(white[0])
    y = torch.fft.irfft2(to_otf(kernels, (SIDE, SIDE)) * x_0) + GAUSSIAN_NOISE * white[1]
    return torch.fft.irfft2(x_0), y


def gaussian_toy(numbers: np.ndarray, t: np.ndarray, rng: np.random.Generator) -> Drawn:
    """A Gaussian x₀ and y = Hx₀ + noise, so the ∇ log p(y | x_t) that a sampler needs is exact."""
    kernels, signal, sigma, white = _draws(numbers, t, rng, 3)
    power, otf = gaussian_spectrum(), to_otf(kernels, (SIDE, SIDE))
    unit = torch.fft.rfft2(white, norm="ortho")
    x_0 = power.sqrt() * unit[0]
    x_t, y = signal * x_0 + sigma * unit[1], otf * x_0 + GAUSSIAN_NOISE * unit[2]
    # At each frequency, x₀ given x_t has mean wiener·x_t and variance `left`.
    total = signal**2 * power + sigma**2
    wiener, left = signal * power / total, power * sigma**2 / total
    spread = otf.abs() ** 2 * left + GAUSSIAN_NOISE**2
    true = wiener * otf.conj() * (y - otf * wiener * x_t) / spread
    return torch.fft.irfft2(torch.stack([x_t, y, true]), norm="ortho").unbind()
