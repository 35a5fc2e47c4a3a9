"""Plug-and-play half-quadratic splitting: a data step before each call of the prior.

Zhang et al., "Plug-and-Play Image Restoration with Deep Denoiser Prior", arXiv:2008.13751. The data
step is solved for one multiplier a measured pixel, not for the scene: conjugate gradients then need
two or three iterations, however little of the scene was seen.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from cldps_lib.diffusion.prior import Denoiser
from cldps_lib.diffusion.samplers import Noise
from cldps_lib.nn import dihedral, undo_dihedral
from cldps_lib.nn.solvers import Map, conjugate_gradients
from cldps_lib.operators import Planned

PRIOR_WEIGHT = 0.21  # against the data, where a Gaussian model of the prior's error has 1
CHROMA = 6.0  # how much noisier than the brightness a camera's colours count, in variance
TOE = 0.08  # light is (x + TOE)^γ, which keeps a slope in the blacks, as sRGB does
BRIGHTEST = 2.0  # of a scene: a lamp is whiter than white
DRAW_STEPS = 8  # calls of the prior for each sample
CLIPPED = 0.98  # a pixel above this says only that there was at least so much light


@dataclass(frozen=True)
class Likelihood:
    """y = A(x^γ)^(1/γ) + noise, for pictures y (B, 3, H, W) and scenes x with A's margin."""

    y: Tensor
    blur: Planned  # A
    gamma: float = 1.0  # 1 if pixel values were blurred
    camera: bool = False  # whether the colours are noisier than the brightness

    def _unclipped(self, residual: Tensor) -> Tensor:
        return residual.masked_fill_((self.y > CLIPPED) & (residual < 0), 0)

    def linearised(self, x: Tensor) -> tuple[Tensor, Tensor, Map, Map]:
        """The scene within its range, its residual, and the JVP and VJP of the model there."""
        y, blur, gamma = self.y, self.blur, self.gamma
        x = x.clamp(0, BRIGHTEST)
        if gamma == 1:
            return x, self._unclipped(y - blur(x)), blur, blur.adjoint
        inner = (x + TOE) ** (gamma - 1)
        light = blur(inner * (x + TOE)).clamp(min=(TOE / 2) ** gamma)
        seen = light ** (1 / gamma)
        outer, residual = seen / light, self._unclipped(y - (seen - TOE))
        return (
            x,
            residual,
            lambda v: outer * blur(inner * v),
            lambda u: inner * blur.adjoint(outer * u),
        )

    def residual(self, x: Tensor) -> Tensor:
        """What a scene leaves unexplained of y's brightness, (1, 1, H, W)."""
        return self.linearised(x)[1].mean(1, keepdim=True)

    def covariance(self, u: Tensor) -> Tensor:
        """That of the noise, at unit level, times u."""
        return u.lerp(u.mean(1, keepdim=True), 1 - CHROMA) if self.camera else u


@dataclass
class DataStep:
    """Moves x to the nearest scene that explains y within `std`, and gives x's residual too.

    With `noise`, both x and y are perturbed, which makes the step a draw. Its fields may be changed
    between calls. It remembers the last call's multipliers, to start the next from.
    """

    likelihood: Likelihood
    std: float
    noise: Noise | None = None
    calls: int = 0
    unexplained: Tensor | None = None

    @property
    def last_sigma(self) -> float:
        """The noise level at which a run of these steps should end."""
        return max(min(1.25 * self.std, 0.04), 0.015)

    def __call__(self, x: Tensor, sigma: float) -> tuple[Tensor, Tensor]:
        model, blur, noise = self.likelihood, self.likelihood.blur, self.noise
        ridge = (1 if noise else PRIOR_WEIGHT) * (self.std / sigma) ** 2
        x, residual, jvp, vjp = model.linearised(x)
        if noise:
            kick = sigma * noise.like(x)
            x, residual = x + kick, residual - jvp(kick) + self.std * noise.like(residual)
        linear = model.gamma == 1  # otherwise each step has another Jacobian
        warm = linear and self.calls > 1 and not (noise or blur.preconditioned)
        u = conjugate_gradients(
            lambda u: jvp(vjp(u)).add_(model.covariance(u), alpha=ridge),
            lambda residual: blur.precondition(residual, ridge + 0.02),
            residual,
            self.unexplained / ridge if warm and self.unexplained is not None else None,
            (blur.iterations if linear else 3) * (1 if self.calls else 2),
        )
        self.calls, self.unexplained = self.calls + 1, ridge * u
        return x + vjp(u), residual


def data_guided(denoise: Denoiser, step: DataStep) -> Denoiser:
    """Guidance: a denoiser that first takes a data step."""

    def guided(x: Tensor, sigma: float) -> Tensor:
        way = 3 * step.calls % 8  # the prior is not symmetric, and its errors should not pile up
        return undo_dihedral(denoise(dihedral(step(x, sigma)[0], way), sigma), way)

    return guided


def iterates(
    denoise: Denoiser, x: Tensor, high: float, low: float, steps: int, momentum: float
) -> Iterator[Tensor]:
    """x ← D(x + momentum·(x − x_before), σ), as σ falls geometrically. No noise is added."""
    before = x
    for step, sigma in enumerate(np.geomspace(high, low, steps).tolist()):
        before, x = x, denoise(x.lerp(before, -momentum * (step > 1)), sigma)
        yield x


def solved(
    denoise: Denoiser, x: Tensor, high: float, low: float, steps: int, momentum: float
) -> Tensor:
    return deque(iterates(denoise, x, high, low, steps, momentum), 1)[0]


def posterior_mean(denoise: Denoiser, step: DataStep, steps: int) -> Tensor:
    """A scene by steps without noise, which is a quick stand-in for the posterior's mean."""
    model, last = step.likelihood, step.last_sigma
    return solved(data_guided(denoise, step), model.blur.scene(model.y), 0.1, last, steps, 0.75)


def posterior_draw(
    denoise: Denoiser, model: Likelihood, mean: Tensor, std: float, noise: Noise
) -> Tensor:
    """A sample about a scene, `mean`. It need not explain y more closely than that does."""
    std = max(std, model.residual(mean).square().mean().sqrt().item())
    guided = data_guided(denoise, DataStep(model, std, noise))
    return model.blur.frame(solved(guided, mean, 0.2, 0.02, DRAW_STEPS, 0))
