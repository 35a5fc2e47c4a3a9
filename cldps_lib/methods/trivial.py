"""The first two rows of every table: doing nothing, and removing only the noise."""

from dataclasses import dataclass

import torch

from cldps_lib.methods.base import Problem, Solution
from cldps_lib.methods.noise import estimate_noise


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
