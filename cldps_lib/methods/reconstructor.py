"""deepinv's reconstructors as methods."""

import sys
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cldps_lib.methods.base import Problem
from cldps_lib.nn import seeded
from cldps_lib.operators.physics import as_physics


def is_reconstructor(method: object) -> bool:
    deepinv = sys.modules.get("deepinv")  # whoever has one has imported it
    return deepinv is not None and isinstance(method, deepinv.models.Reconstructor)


@dataclass(frozen=True)
class FromReconstructor:
    """Calls `reconstructor(y, physics)`, with the known operator as the physics."""

    reconstructor: Any
    informed = True

    def __call__(self, problem: Problem) -> Tensor:
        results = []
        for y, seed in zip(problem.y.split(1), problem.seeds, strict=True):
            operator = problem.known(type(self.reconstructor).__name__)
            with seeded(seed, y.device), torch.enable_grad():
                x = self.reconstructor.to(y.device)(y, as_physics(operator, problem.noise_of(y)))
            results.append(x.detach())
        return torch.cat(results)
