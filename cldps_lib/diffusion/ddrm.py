"""DDRM, and the Gibbs sampler that makes it blind, for any operator that a transform diagonalises.

Kawar et al., "Denoising Diffusion Restoration Models", arXiv:2201.11793; Murata et al.,
"GibbsDDRM: A Partially Collapsed Gibbs Sampler for Solving Blind Inverse Problems with Denoising
Diffusion Restoration", arXiv:2301.12686.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import torch
from torch import Tensor

from cldps_lib.diffusion.prior import Denoiser
from cldps_lib.diffusion.samplers import Noise


class Spectral(Protocol):
    """A measurement Y = otf · X + noise, where X is a unitary transform of the signal x."""

    otf: Tensor
    noise_level: Tensor

    def transform(self, x: Tensor) -> Tensor: ...

    def invert(self, coefficients: Tensor) -> Tensor: ...

    def measured(self, estimate: Tensor, sigma: float, noise: Noise) -> Tensor:
        """Y. What was not observed is filled in from an estimate of x, made at noise level σ.

        A model that draws noise like the estimate here says so with `fills_with_noise = True`.
        """

    def resample(self, estimate: Tensor, sigma: float, noise: Noise) -> None:
        """Draw a new OTF, given an estimate of x."""


@dataclass(frozen=True)
class Etas:
    """DDRM's variances, in its own notation."""

    null: float = 0.85  # the share of fresh noise where nothing is measured
    weak: float = 0.85  # the same where y is noisier than the state
    strong: float = 1.0  # how far to move to y where it is the cleaner of the two


def ddrm_step(
    model: Spectral, estimate: Tensor, epsilon: Tensor, after: float, etas: Etas, noise: Noise
) -> Tensor:
    """Draw the state at noise level `after`, given the denoiser's estimate and predicted noise."""
    if after == 0:
        return estimate
    if getattr(model, "fills_with_noise", False):
        noise.ahead(estimate, estimate)
    clean, fresh = model.transform(estimate), model.transform(noise.like(estimate))
    size = model.otf.abs()
    seen = size > 1e-7  # below that, a gain is the FFT's rounding error
    spread = model.noise_level / size.clamp(min=1e-12)  # of Y / otf
    strong = seen & (spread < after)

    # Each coefficient is clean + pull · (Y / otf − clean) + scatter · fresh, in three cases.
    pull = torch.where(strong, etas.strong, math.sqrt(1 - etas.weak**2) * after / spread) * seen
    rest = (after**2 - (etas.strong * spread) ** 2).clamp(min=0).sqrt()
    scatter = torch.where(strong, rest, after * torch.where(seen, etas.weak, etas.null))
    residual = model.measured(estimate, after, noise) - model.otf * clean
    state = clean + pull / torch.where(seen, model.otf, 1) * residual + scatter * fresh
    state += ~seen * (after * math.sqrt(1 - etas.null**2)) * model.transform(epsilon)
    return model.invert(state)


def gibbs(
    denoise: Denoiser,
    model: Spectral,
    x: Tensor,
    levels: Sequence[float],
    noise: Noise,
    etas: Etas,
    rounds: Callable[[float], int] = lambda sigma: 0,
    cycles: int = 1,
) -> Tensor:
    """Sample the signal and the operator together, from a first guess x.

    Each of the N `cycles` runs DDRM once. After the step from level σ, `rounds(σ)` times, the
    operator is redrawn from the new state, and the state from the old estimate. With no rounds
    this is the naive blocked sampler, which redraws the operator only between cycles; with no
    rounds and one cycle, it is DDRM.
    """
    for cycle in range(cycles):
        if cycle and not any(map(rounds, levels)):
            model.resample(x, 0, noise)
        x = ddrm_step(model, x, torch.zeros_like(x), levels[0], Etas(1, 1, 1), noise)
        for sigma, after in pairwise(levels):
            estimate = denoise(x, sigma)
            epsilon = (x - estimate) / sigma
            x = ddrm_step(model, estimate, epsilon, after, etas, noise)
            for _ in range(rounds(sigma) if after > 0 else 0):
                model.resample(denoise(x, after), after, noise)
                x = ddrm_step(model, estimate, epsilon, after, etas, noise)
    return x
