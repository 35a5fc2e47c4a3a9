"""Plug-and-play with any known linear operator: one data step for each call of the prior.

Zhang et al., "Plug-and-Play Image Restoration with Deep Denoiser Prior", arXiv:2008.13751.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from cldps_lib.diffusion import Denoiser, Noise
from cldps_lib.diffusion.loading import in_low_precision
from cldps_lib.diffusion.plug_and_play import (
    DataStep,
    Likelihood,
    data_guided,
    posterior_draw,
    solved,
)
from cldps_lib.errors import InputError
from cldps_lib.estimation.fit import unwrapped
from cldps_lib.methods.base import Finding, Problem, Solution
from cldps_lib.nn.settings import Level, Natural, Settings, Steps
from cldps_lib.operators import Planned, plan

MOMENTUM = 0.7
LEAST_NOISE = 0.002  # a data step needs some slack


def _check_linear(blur: Planned, x: Tensor) -> None:
    whole = blur(x)
    if (blur(x / 3) - whole / 3).norm() > 1e-3 * whole.norm() + 1e-6:
        raise InputError('This operator is not linear. Use method="dps", which allows that.')


@dataclass(frozen=True)
class PlugAndPlay(Settings):
    steps: Steps = 8
    first_sigma: Level = 0.1  # raise it if the measurement leaves large holes
    samples: Natural = 0  # to draw from the posterior, beside its mean
    informed = True

    def _solve(
        self, problem: Problem, prior: Denoiser, y: Tensor, seed: int
    ) -> tuple[Tensor, Finding]:
        operator = problem.known("pnp")
        x, noise = operator.first_guess(y), problem.noise_of(y)
        (blur, gamma), std = unwrapped(operator), max(noise, LEAST_NOISE)
        model = Likelihood(y, plan(blur, y), gamma)
        data = DataStep(model, std)
        _check_linear(model.blur, x)
        with problem.watching(data_guided(prior, data), self.steps) as denoise:
            x = solved(denoise, x, self.first_sigma, data.last_sigma, self.steps, MOMENTUM)
        draws = Noise([seed])
        samples = [posterior_draw(prior, model, x, std, draws) for _ in range(self.samples)]
        return x, Finding(None, noise, "", torch.cat(samples).clamp(0, 1) if samples else None)

    def __call__(self, problem: Problem) -> Solution:
        prior, pairs = (
            in_low_precision(problem.prior),
            zip(problem.y.split(1), problem.seeds, strict=True),
        )
        pictures, findings = zip(
            *(self._solve(problem, prior, *pair) for pair in pairs), strict=True
        )
        return Solution(torch.cat(pictures), [problem.known("pnp")] * len(pictures), findings)
