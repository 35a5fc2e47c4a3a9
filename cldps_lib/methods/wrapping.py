"""This project's methods as deepinv's reconstructors."""

from typing import Any

from deepinv.models import Reconstructor
from torch import Tensor

from cldps_lib.diffusion import PriorLike, load_prior
from cldps_lib.methods import Method, Problem, configure, is_informed, solve
from cldps_lib.operators.physics import from_physics


class _Wrapped(Reconstructor):
    def __init__(self, method: Method, prior: PriorLike, informed: bool, seed: int) -> None:
        super().__init__()
        self.method, self.prior, self.informed, self.seed = method, prior, informed, seed

    def forward(self, y: Tensor, physics: Any = None, **_: Any) -> Tensor:
        told: dict[str, Any] = {}
        if self.informed and physics is not None:
            sigma = getattr(physics.noise_model, "sigma", None)
            told = {
                "operator": from_physics(physics),
                "noise": None if sigma is None else sigma.max().item(),
            }
        seeds = range(self.seed, self.seed + len(y))
        return solve(self.method, Problem(y, load_prior(self.prior, y.device), seeds, **told)).x


def as_reconstructor(
    method: str | Method = "blurfit", prior: PriorLike = None, informed: bool = False, seed: int = 0
) -> Reconstructor:
    """`reconstructor(y, physics)`. The method gets the physics if it needs it, or is `informed`."""
    solver = configure(method)
    return _Wrapped(solver, prior, informed or is_informed(solver), seed)
