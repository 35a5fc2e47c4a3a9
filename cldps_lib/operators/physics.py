"""deepinv's physics as an operator, and the other way round."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cldps_lib.operators.base import Operator


@dataclass(frozen=True, eq=False)
class FromPhysics(Operator):
    """A deepinv physics, without its noise."""

    physics: Any

    def __call__(self, x: Tensor) -> Tensor:
        return self.physics.to(x.device).A(x)

    def adjoint(self, y: Tensor) -> Tensor:
        if not hasattr(self.physics, "A_adjoint"):
            return super().adjoint(y)
        return self.physics.to(y.device).A_adjoint(y)

    def scene_size(self, y: Tensor) -> tuple[int, int]:
        if not hasattr(self.physics, "A_adjoint"):
            return super().scene_size(y)
        height, width = self.adjoint(y).shape[2:]
        return height, width


def as_physics(operator: Operator, noise: float = 0.0) -> Any:
    """A linear operator as a deepinv physics, with white noise of this std."""
    from deepinv.physics import GaussianNoise, LinearPhysics

    if isinstance(operator, FromPhysics):
        return operator.physics
    physics = LinearPhysics(
        A=lambda x, **_: operator(x),
        A_adjoint=lambda y, **_: operator.adjoint(y),
        noise_model=GaussianNoise(torch.tensor(float(noise))),
    )
    physics.cldps_operator = operator
    return physics


def from_physics(physics: Any) -> Operator:
    """The operator that a physics was made of, or else one that calls it."""
    return getattr(physics, "cldps_operator", None) or FromPhysics(physics)
