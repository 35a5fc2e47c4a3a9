"""Guidance: a denoiser that also climbs a log-likelihood is again a denoiser.

By Tweedie's formula, adding g to the score adds σ²·g to the estimate. The three rules below are
the ways that the papers weigh g, each rewritten as a factor on the estimate's shift.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from cldps_lib.diffusion.prior import Denoiser
from cldps_lib.diffusion.schedules import vp_gain
from cldps_lib.errors import check_choice

LogLikelihood = Callable[[Tensor, float], Tensor]
"""Maps pictures (B, C, H, W) and the noise level to one number a picture."""

Weight = Callable[[float], float]

Callback = Callable[[Tensor, Tensor, float], object]
"""Gets a sampler's state, the estimate made of it, and its noise level σ."""

POINTS = ("state", "estimate", "through")


def gradient(function: Callable[[Tensor], Tensor], x: Tensor, create_graph: bool = False) -> Tensor:
    """The gradient, at x, of a function that returns one number for each picture."""
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        return torch.autograd.grad(function(x).sum(), x, create_graph=create_graph)[0]


def guided(
    denoise: Denoiser, log_likelihood: LogLikelihood, weight: Weight, point: str
) -> Denoiser:
    """Shift each estimate up the likelihood's gradient.

    `point` says where that is taken: at the noisy "state" x_t, as CL-DPS prints it; at the Tweedie
    "estimate"; or at the estimate and back "through" the denoiser to x_t, as DPS does.
    """
    check_choice("guidance point", point, POINTS)

    def denoise_guided(x: Tensor, sigma: float) -> Tensor:
        with torch.enable_grad():
            x = x.detach().requires_grad_(point != "estimate")
            with torch.set_grad_enabled(point == "through"):
                estimate = denoise(x, sigma)
            variable = estimate.detach().requires_grad_() if point == "estimate" else x
            scored = estimate if point == "through" else variable
            (uphill,) = torch.autograd.grad(log_likelihood(scored, sigma).sum(), variable)
        return estimate.detach() + weight(sigma) * uphill

    return denoise_guided


def watched(
    denoise: Denoiser, callback: Callback | None, frame: Callable[[Tensor], Tensor] = lambda x: x
) -> Denoiser:
    """The same denoiser, which shows a callback the `frame` of each state and its estimate."""

    def denoise_watched(x: Tensor, sigma: float) -> Tensor:
        estimate = denoise(x, sigma)
        if callback is not None:
            callback(frame(x).detach(), frame(estimate).detach(), sigma)
        return estimate

    return denoise_watched


def score_weight(strength: float) -> Weight:
    """Bayes' rule, which is exact at strength 1 when the likelihood is that of x_t."""
    return lambda sigma: strength * sigma**2


def cosine_weight(strength: float, levels: Sequence[float]) -> Weight:
    """Algorithm 2: Bayes' rule, fading from `strength` at the first step to 0 at the last."""
    last = max(len(levels) - 2, 1)
    fade = {sigma: (1 + math.cos(math.pi * i / last)) / 2 for i, sigma in enumerate(levels[:-1])}
    return lambda sigma: fade[sigma] * score_weight(strength)(sigma)


def step_weight(strength: float, levels: Sequence[float]) -> Weight:
    """Algorithm 1 and DPS: each DDPM step then moves the papers' x_t by `strength` · ∇_{x_t}."""
    return {
        sigma: strength / (4 * float(vp_gain(sigma) * vp_gain(after)) * (1 - (after / sigma) ** 2))
        for sigma, after in pairwise(levels)
    }.__getitem__
