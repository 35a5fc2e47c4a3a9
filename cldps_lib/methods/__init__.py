"""The methods, by name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from cldps_lib.errors import DivergenceError, FileError, InputError, check_choice
from cldps_lib.estimation.noise import denoised
from cldps_lib.methods import cldps, gibbsddrm, pan, selfdeblur
from cldps_lib.methods.base import Method, Problem, Solution
from cldps_lib.methods.blinddps import BlindDPS
from cldps_lib.methods.blurfit import BlurFit
from cldps_lib.methods.ddrm import DDRM
from cldps_lib.methods.direct import Direct
from cldps_lib.methods.dps import DPS
from cldps_lib.methods.fastem import FastEM
from cldps_lib.methods.pnp import PlugAndPlay
from cldps_lib.methods.reconstructor import FromReconstructor, is_reconstructor
from cldps_lib.nn.settings import Settings, with_settings

METHODS: dict[str, dict[str, Method] | Method] = {
    "input": {"default": lambda problem: Solution(problem.y)},
    "denoised": {"default": lambda problem: Solution(denoised(problem.prior, problem.y))},
    "blurfit": {"default": BlurFit()},
    "direct": {"default": Direct()},
    "cldps": {"default": cldps.CLDPS(), "paper": cldps.PAPER},
    "gibbsddrm": {"default": gibbsddrm.GibbsDDRM(), "paper": gibbsddrm.OFFICIAL},
    "pan": {"default": pan.PanL0(), "paper": pan.PAPER},
    "fastem": {"default": FastEM()},
    "blinddps": {"default": BlindDPS()},
    "selfdeblur": {"default": selfdeblur.SelfDeblur(), "paper": selfdeblur.PAPER},
    "pnp": {"default": PlugAndPlay()},
    "dps": {"default": DPS()},
    "ddrm": {"default": DDRM()},
}
"""Each method's presets, or a method that has none."""

WHOLE_PIXELS = 25_000_000  # the most for methods that hold the whole picture many times over


def configure(method: str | Method, preset: str = "default", **settings: Any) -> Method:
    """A method by name and preset, or as given, with some of its settings changed."""
    if isinstance(method, str):
        check_choice("method", method, METHODS)
        entry = METHODS[method]
        presets = entry if isinstance(entry, dict) else {"default": entry}
        check_choice(f"preset of {method}", preset, presets)
        method = presets[preset]
    if is_reconstructor(method):
        method = FromReconstructor(method)
    return with_settings(method, settings)


def configure_all(
    names: Sequence[str], preset: str, settings: Mapping[str, Any]
) -> dict[str, Method]:
    """Several methods. A setting goes to each that has it, or as `method.setting` to one."""
    methods, used = {}, set[str]()
    for name in names:
        method = configure(name, preset)
        own = {key: key.removeprefix(f"{name}.") for key in settings}
        own = {key: bare for key, bare in own.items() if len(names) == 1 or hasattr(method, bare)}
        methods[name] = with_settings(method, {bare: settings[key] for key, bare in own.items()})
        used |= own.keys()
    if unused := settings.keys() - used:
        raise InputError(f"None of {', '.join(names)} has the setting {unused.pop()}.")
    return methods


def is_informed(method: Method) -> bool:
    """Whether a method needs the operator."""
    return getattr(method, "informed", False)


def solve(method: Method, problem: Problem) -> Solution:
    """Run a method without autograd, and clamp its result."""
    whole = isinstance(method, Settings) and not isinstance(method, BlurFit)
    if whole and problem.y[0, 0].numel() > WHOLE_PIXELS:
        raise FileError(
            f"{type(method).__name__} takes at most {WHOLE_PIXELS // 10**6} megapixels. "
            "Shrink the picture, or use blurfit."
        )
    if whole and not is_informed(method) and (problem.operator or problem.noise is not None):
        raise InputError(
            f"{type(method).__name__} is blind, and would ignore an operator or a noise level. "
            "Leave them out, or use blurfit, pnp, dps or ddrm."
        )
    with torch.no_grad():
        solution = method(problem)
    solution = Solution(solution) if isinstance(solution, torch.Tensor) else solution
    if not solution.x.isfinite().all():
        raise DivergenceError("The method diverged to NaN or infinity. Lower its strength.")
    return replace(solution, x=solution.x.float().clamp(0, 1))
