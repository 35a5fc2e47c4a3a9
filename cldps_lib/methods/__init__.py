"""The methods, by name."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

import torch

from cldps_lib.devices import mixed_precision
from cldps_lib.errors import DivergenceError, check_choice
from cldps_lib.methods import cldps
from cldps_lib.methods.base import Method, Problem, Solution
from cldps_lib.methods.trivial import Denoised, Unchanged

__all__ = ["METHODS", "Method", "Problem", "Solution", "configure", "solve"]

METHODS: dict[str, dict[str, Method]] = {
    "input": {"default": Unchanged()},
    "denoised": {"default": Denoised()},
    "cldps": {"default": cldps.CLDPS(), "paper": cldps.PAPER},
}
"""Each method's presets."""


def configure(method: str | Method, preset: str = "default", **settings: Any) -> Method:
    """A method by name and preset, or as given, with some of its settings changed."""
    if isinstance(method, str):
        check_choice("method", method, METHODS)
        check_choice(f"preset of {method}", preset, METHODS[method])
        method = METHODS[method][preset]
    known = [field.name for field in fields(method)] if is_dataclass(method) else []
    for name in settings:
        check_choice("setting", name, known)
    return replace(method, **settings) if settings else method  # type: ignore[type-var]


def solve(method: Method, problem: Problem) -> Solution:
    """Run a method without autograd, in mixed precision on a GPU. The result is finite, in [0, 1]."""
    with torch.no_grad(), mixed_precision(problem.y.device):
        solution = method(problem)
    if not solution.x.isfinite().all():
        raise DivergenceError("The method diverged to NaN or infinity. Lower its strength.")
    return replace(solution, x=solution.x.float().clamp(0, 1))
