"""Blind restoration with diffusion priors. `restore` does the main job."""

from cldps_lib.errors import DivergenceError, InputError
from cldps_lib.restore import Result, restore

__all__ = ["DivergenceError", "InputError", "Result", "restore"]
