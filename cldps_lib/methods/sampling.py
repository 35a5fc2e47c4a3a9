"""`samples=N`, for every method that draws from a posterior."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from cldps_lib.methods.base import Finding, Problem, Solution
from cldps_lib.nn.settings import Natural, Settings

AT_ONCE = 2**14  # pixels, of all the draws in one batch
APART = 2**40 + 1  # between the seeds of one picture's samples


@dataclass(frozen=True)
class Sampling(Settings, ABC):
    """Its result is one draw, or the mean of `samples` draws, the first of which is that one."""

    samples: Natural = field(default=0, kw_only=True)

    def prepare(self, problem: Problem) -> Tensor:
        """What all draws of a picture share (B, ...), such as its encoding. It is found once."""
        return problem.y

    @abstractmethod
    def draw(self, problem: Problem, prepared: Tensor) -> Solution: ...

    def __call__(self, problem: Problem) -> Solution:
        y, prepared, draws = problem.y, self.prepare(problem), []
        if not self.samples:
            return self.draw(problem, prepared)
        for turns in torch.arange(self.samples).split(max(AT_ONCE // y[:, 0].numel(), 1)):
            seeds = [seed + turn * APART for turn in turns.tolist() for seed in problem.seeds]
            copies, shared = (torch.cat([z] * len(turns)) for z in (y, prepared))
            draws.append(self.draw(replace(problem, y=copies, seeds=seeds), shared))
        x = torch.cat([draw.x for draw in draws]).clamp(0, 1).unflatten(0, (self.samples, len(y)))
        operators = draws[0].operators and draws[0].operators[: len(y)]
        return Solution(x.mean(0), operators, [Finding(samples=own) for own in x.unbind(1)])
