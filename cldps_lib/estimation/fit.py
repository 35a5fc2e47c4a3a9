"""What blurfit believes about one picture's blur."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from cldps_lib.diffusion import Denoiser
from cldps_lib.diffusion.plug_and_play import DataStep, Likelihood, data_guided, iterates
from cldps_lib.operators import (
    CameraPath,
    Convolution,
    Exposure,
    Field,
    Operator,
    overhang,
    plan,
    pruned,
    resampled,
)

LIGHT = 2.2  # the γ of a blur that acted on light
VIEWS = 129  # of a continuous exposure

Refit = Callable[[int, Any, Likelihood, Tensor], Operator]


@dataclass(frozen=True)
class Fit:
    """A blur, in the pixels of the picture that it was fitted to, and how far to trust it."""

    blur: Operator
    noise: float  # std of the picture's own noise
    camera: bool | None = None  # whether one processed the picture: see `noise.processed`
    model_error: float = 0.0  # std of the noise that would do as much harm as the blur's error
    gamma: float = 1.0  # 1 if pixel values were blurred, or LIGHT

    @property
    def tolerance(self) -> float:
        """How closely a restored picture should explain y."""
        return math.hypot(self.noise, self.model_error)

    def likelihood(self, y: Tensor, most: int = 10**6) -> Likelihood:
        """For a scene whose margin has at `most` so many px."""
        margin = min(overhang(self.blur, y), most)
        return Likelihood(y, plan(self.blur, y, margin), self.gamma, bool(self.camera))


def unwrapped(operator: Operator) -> tuple[Operator, float]:
    """The linear part of an operator, and its γ."""
    return (operator.blur, LIGHT) if isinstance(operator, Exposure) else (operator, 1.0)


def scaled(blur: Operator, factor: float) -> Any:
    """The same blur, for the picture magnified by `factor`."""
    if isinstance(blur, CameraPath):
        return blur.scaled(factor)
    if factor == 1 or not isinstance(blur, Convolution | Field):
        return blur
    kernels = blur.kernels if isinstance(blur, Field) else blur.kernel
    return type(blur)(
        resampled(kernels, factor, round(kernels.shape[-1] * factor) + 2 * (factor < 1) | 1)
    )


def halved(blur: Operator) -> Any:
    """The same blur, for the picture at half size."""
    if isinstance(blur, CameraPath):
        return blur.scaled(0.5)
    if not isinstance(blur, Convolution):
        return blur
    return Convolution(pruned(resampled(blur.kernel, 0.5, len(blur.kernel) // 2 + 2 | 1)))


def refined(denoise: Denoiser, y: Tensor, fit: Fit, steps: int, refit: Refit) -> Operator:
    """The blur after loose steps, each followed by `refit(step, blur, likelihood, scene)`.

    The prior's estimate must be free to differ from what the blur implies, or it could only
    confirm it.
    """
    blur = fit.blur
    data = DataStep(fit.likelihood(y, most=16), 0)
    estimates = iterates(
        data_guided(denoise, data), data.likelihood.blur.scene(y), 0.1, 0.05, steps, 0.55
    )
    for step, slack in enumerate(np.geomspace(0.035, 0.025, steps).tolist(), 1):
        data.std = math.hypot(fit.noise, slack)
        before, blur = blur, refit(step, blur, data.likelihood, next(estimates))
        if blur is not before and step < steps:
            planned = plan(blur, y, data.likelihood.blur.margin)
            data.likelihood = replace(data.likelihood, blur=planned)
    return blur
