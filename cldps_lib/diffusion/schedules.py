"""Noise levels, from high to low, on the [0, 1] scale of the pictures.

The papers use the variance-preserving state x_t = √ᾱ_t·x₀ + √(1 − ᾱ_t)·n, with x₀ in [−1, 1].
That is the same process as ours, with σ = √((1 − ᾱ_t) / ᾱ_t) / 2: see `to_vp`.
"""

import torch
from torch import Tensor

from cldps_lib.errors import InputError

RHO = 7  # EDM's choice


def alpha_bars() -> Tensor:
    """ᾱ_t for DDPM's thousand steps, with β from 0.0001 to 0.02."""
    return (1 - torch.linspace(1e-4, 0.02, 1000, dtype=torch.float64)).cumprod(0)


def sigma_of(alpha_bar: Tensor) -> Tensor:
    return ((1 - alpha_bar) / alpha_bar).sqrt() / 2


def vp_gain(sigma: float | Tensor) -> float | Tensor:
    """√ᾱ at noise level σ."""
    return (1 + 4 * sigma**2) ** -0.5


def to_vp(x: Tensor, sigma: float | Tensor) -> Tensor:
    """The papers' x_t for our x at noise level σ."""
    return (2 * x - 1) * vp_gain(sigma)


def ddpm_levels(steps: int = 1000) -> list[float]:
    """DDPM's schedule at `steps` evenly spaced timesteps from the last, and then 0."""
    if steps > 1000:
        raise InputError(f"DDPM's schedule has at most 1000 steps, not {steps}.")
    timesteps = torch.linspace(999, 0, steps).round().long()
    return [*sigma_of(alpha_bars())[timesteps].tolist(), 0.0]


def karras_levels(steps: int, high: float = 78.7, low: float = 0.005) -> list[float]:
    """`steps` levels evenly spaced in σ^(1/ρ), and then 0. The default range is DDPM's.

    >>> [round(sigma, 2) for sigma in karras_levels(3, 1, 0.01)]
    [1.0, 0.15, 0.01, 0.0]
    """
    roots = torch.linspace(high ** (1 / RHO), low ** (1 / RHO), steps, dtype=torch.float64)
    return [*(roots**RHO).tolist(), 0.0]
