"""Restoring a picture whose blur is known, or nearly: the data and the prior take turns.

The data step finds the scene nearest to the prior's estimate that explains y. It is solved for
one multiplier a measured pixel, not for the scene: conjugate gradients then need two or three
iterations, however little of the scene was seen. Momentum does the work of many more rounds.
"""

import math
from collections.abc import Callable, Iterator
from copy import copy

import numpy as np
import torch
from torch import Tensor

from cldps_lib.diffusion.prior import Denoiser
from cldps_lib.diffusion.samplers import Noise
from cldps_lib.methods.blurfit.fit import TOE, Fit
from cldps_lib.operators.planned import Planned
from cldps_lib.photos import turn, turn_back

Map = Callable[[Tensor], Tensor]
STRENGTH = 0.21  # of the prior against the data, where a Gaussian model of its error has 1
CHROMA = 6.0  # how much noisier than the brightness a camera's colours count, in variance


def conjugate_gradients(apply: Map, whiten: Map, b: Tensor, u: Tensor | None, steps: int) -> Tensor:
    """Improve u, or 0, as a solution of apply(u) = b. `whiten` is roughly the inverse."""
    u, residual = (torch.zeros_like(b), b.clone()) if u is None else (u.clone(), b - apply(u))
    direction, before = torch.zeros_like(b), 1.0
    for _ in range(steps):
        white = whiten(residual)
        size = (residual * white).sum().item()
        if not size > 1e-12:
            break
        direction, before = white.add(direction, alpha=size / before), size
        moved = apply(direction)
        stride = size / (direction * moved).sum().item()
        u.add_(direction, alpha=stride)
        residual.sub_(moved, alpha=stride)
    return u


class Model:
    """y = Ax + noise, about a scene x: the prediction, the Jacobian J (`push`) and Jᵀ (`pull`)."""

    def __init__(self, blur: Planned, x: Tensor) -> None:
        self.blur, self.x = blur, x.clamp(0, 1)
        self.prediction = blur(self.x)

    def push(self, x: Tensor) -> Tensor:
        return self.blur(x)

    def pull(self, u: Tensor) -> Tensor:
        return self.blur.adjoint(u)

    def misfit(self, y: Tensor) -> Tensor:
        return y - self.prediction


class LightModel(Model):
    """The same for y = A(x^γ)^(1/γ) + noise, clipped. The scene may be whiter than white."""

    def __init__(self, blur: Planned, x: Tensor, gamma: float) -> None:
        self.blur, self.x = blur, x.clamp(0, 2)
        self.inner = (self.x + TOE) ** (gamma - 1)
        light = blur(self.inner * (self.x + TOE)).clamp(min=(TOE / 2) ** gamma)
        seen = light ** (1 / gamma)
        self.outer, self.prediction = seen / light, seen - TOE

    def push(self, x: Tensor) -> Tensor:
        return self.outer * self.blur(self.inner * x)

    def pull(self, u: Tensor) -> Tensor:
        return self.inner * self.blur.adjoint(self.outer * u)

    def misfit(self, y: Tensor) -> Tensor:
        """A clipped pixel says only that there was at least so much light."""
        return (y - self.prediction).masked_fill_((y > 0.98) & (y < self.prediction), 0)


class Descent:
    """The scene behind one picture y, a step at a time. The blur may change between steps."""

    def __init__(self, denoise: Denoiser, y: Tensor, fit: Fit, blur: Planned) -> None:
        self.denoise, self.y, self.blur = denoise, y, blur
        self.gamma, self.camera = fit.gamma, fit.camera
        self.estimate = self.before = blur.scene(y)
        self.unexplained: Tensor | None = None  # what the last data step left of y
        self.steps = 0

    def _model(self, x: Tensor) -> Model:
        return Model(self.blur, x) if self.gamma == 1 else LightModel(self.blur, x, self.gamma)

    def frame(self) -> Tensor:
        return self.blur.frame(self.estimate)

    def misfit(self) -> Tensor:
        """What the estimate leaves unexplained of y's brightness."""
        return self._model(self.estimate).misfit(self.y).mean(1, keepdim=True)

    def _covariance(self, u: Tensor) -> Tensor:
        """That of the noise, at unit level, times u."""
        return u.lerp(u.mean(1, keepdim=True), 1 - CHROMA) if self.camera else u

    def _multipliers(self, model: Model, misfit: Tensor, ridge: float, resume: bool) -> Tensor:
        """Roughly (JJᵀ + ridge·covariance)⁻¹·misfit."""
        linear = self.gamma == 1  # otherwise each step has another Jacobian
        last = self.unexplained if resume and linear and not self.blur.whitens else None
        return conjugate_gradients(
            lambda u: model.push(model.pull(u)).add_(self._covariance(u), alpha=ridge),
            lambda residual: self.blur.whiten(residual, ridge + 0.02),
            misfit,
            None if last is None else last / ridge,
            (self.blur.iterations if linear else 3) * (1 if self.steps else 2),
        )

    def step(
        self, sigma: float, tolerance: float, momentum: float, jolts: Noise | None = None
    ) -> None:
        """With `jolts`, both y and the estimate get fresh noise, which makes the step a draw."""
        ridge = (STRENGTH if jolts is None else 1) * (tolerance / sigma) ** 2
        model = self._model(self.estimate.lerp(self.before, -momentum * (self.steps > 1)))
        x, misfit = model.x, model.misfit(self.y)
        if jolts is not None:
            kick = sigma * jolts.like(x)
            x, misfit = x + kick, misfit - model.push(kick) + tolerance * jolts.like(misfit)
        u = self._multipliers(model, misfit, ridge, self.steps > 1 and jolts is None)
        way = 3 * self.steps % 8  # the prior is not symmetric, and its errors should not pile up
        estimate = turn_back(self.denoise(turn(x + model.pull(u), way), sigma), way)
        self.before, self.estimate, self.unexplained = self.estimate, estimate, ridge * u
        self.steps += 1


def levels(high: float, low: float, steps: int) -> list[float]:
    return np.geomspace(high, low, steps).tolist()


def refinement(denoise: Denoiser, y: Tensor, fit: Fit, steps: int) -> Iterator[Descent]:
    """Loose steps, after each of which the blur can be refitted. The prior's estimate must be
    free to differ from what the blur implies, or it could only confirm it.
    """
    descent = Descent(denoise, y, fit, fit.planned(y, most=16))
    for sigma, doubt in zip(levels(0.1, 0.05, steps), levels(0.035, 0.025, steps), strict=True):
        descent.step(sigma, math.hypot(fit.noise, doubt), 0.55)
        yield descent


def posterior_mean(denoise: Denoiser, y: Tensor, fit: Fit, steps: int = 12) -> Descent:
    """Steps without noise, whose every estimate is the prior's mean: a quick stand-in for it."""
    descent = Descent(denoise, y, fit, fit.planned(y))
    for sigma in levels(0.1, max(min(1.25 * fit.tolerance, 0.04), 0.015), steps):
        descent.step(sigma, fit.tolerance, 0.75 if fit.gamma == 1 else 0.6)
    return descent


def posterior_sample(mean: Descent, fit: Fit, noise: Noise, steps: int = 12) -> Tensor:
    """A frame, by annealed Gibbs steps between data and prior, which set out from the mean."""
    descent = copy(mean)
    for sigma in levels(0.2, 0.02, steps):
        descent.step(sigma, fit.tolerance, 0, noise)
    return descent.frame()
