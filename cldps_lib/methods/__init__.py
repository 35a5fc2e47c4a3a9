"""The methods, by name."""

from dataclasses import replace
from typing import Any

import torch

from cldps_lib.errors import DivergenceError, FileError, check_choice
from cldps_lib.estimation.noise import denoised
from cldps_lib.methods import cldps, gibbsddrm, pan, selfdeblur
from cldps_lib.methods.base import Method, Problem, Solution
from cldps_lib.methods.blinddps import BlindDPS
from cldps_lib.methods.blurfit import BlurFit
from cldps_lib.methods.fastem import FastEM
from cldps_lib.nn.settings import Settings, with_settings

METHODS: dict[str, dict[str, Method]] = {
    "input": {"default": lambda problem: Solution(problem.y)},
    "denoised": {"default": lambda problem: Solution(denoised(problem.prior, problem.y))},
    "blurfit": {"default": BlurFit()},
    "cldps": {"default": cldps.CLDPS(), "paper": cldps.PAPER},
    "gibbsddrm": {"default": gibbsddrm.GibbsDDRM(), "paper": gibbsddrm.OFFICIAL},
    "pan": {"default": pan.PanL0(), "paper": pan.PAPER},
    "fastem": {"default": FastEM()},
    "blinddps": {"default": BlindDPS()},
    "selfdeblur": {"default": selfdeblur.SelfDeblur(), "paper": selfdeblur.PAPER},
}
"""Each method's presets."""

WHOLE_PIXELS = 25_000_000  # the most for methods that hold the whole picture many times over


def configure(method: str | Method, preset: str = "default", **settings: Any) -> Method:
    """A method by name and preset, or as given, with some of its settings changed."""
    if isinstance(method, str):
        check_choice("method", method, METHODS)
        check_choice(f"preset of {method}", preset, METHODS[method])
        method = METHODS[method][preset]
    return with_settings(method, settings)


def solve(method: Method, problem: Problem) -> Solution:
    """Run a method without autograd, and clamp its result."""
    whole = isinstance(method, Settings) and not isinstance(method, BlurFit)
    if whole and problem.y[0, 0].numel() > WHOLE_PIXELS:
        raise FileError(
            f"{type(method).__name__} takes at most {WHOLE_PIXELS // 10**6} megapixels. "
            "Shrink the picture, or use blurfit."
        )
    with torch.no_grad():
        solution = method(problem)
    if not solution.x.isfinite().all():
        raise DivergenceError("The method diverged to NaN or infinity. Lower its strength.")
    return replace(solution, x=solution.x.float().clamp(0, 1))
