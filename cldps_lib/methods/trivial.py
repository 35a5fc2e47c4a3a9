"""The first two rows of every table: doing nothing, and removing only the noise."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cldps_lib.methods.base import Problem, Solution


def estimate_noise(y: Tensor) -> float:
    """The noise's std in one picture, from the median of its finest diagonal detail.

    Donoho and Johnstone's estimator. A blurred picture has little else in that band. It reads the
    brightness, where the noise of a grey or JPEG picture is concentrated.
    """
    if min(y.shape[-2:]) < 3:
        return 1e-3
    brightness = y.mean(-3) * y.shape[-3] ** 0.5
    detail = brightness.diff(n=2, dim=-1).diff(n=2, dim=-2) / 6
    return max(detail.abs().median().item() / 0.6745, 1e-3)


def noise_levels(y: Tensor) -> Tensor:
    """The noise (B, 1, 1, 1) for a deconvolution to assume. No blur model is exact below 0.008."""
    return y.new_tensor([max(estimate_noise(one), 0.008) for one in y]).view(-1, 1, 1, 1)


@dataclass(frozen=True)
class Unchanged:
    def __call__(self, problem: Problem) -> Solution:
        return Solution(problem.y)


@dataclass(frozen=True)
class Denoised:
    def __call__(self, problem: Problem) -> Solution:
        return Solution(
            torch.cat([problem.prior(y, estimate_noise(y)) for y in problem.y.split(1)])
        )
