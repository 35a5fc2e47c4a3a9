"""Blind restoration with diffusion priors. `restore` does the main job."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from cldps_lib.errors import DivergenceError, InputError

if TYPE_CHECKING:
    from cldps_lib.restore import Result, restore

__all__ = ["DivergenceError", "InputError", "Result", "restore"]


class _Package(ModuleType):
    """Imports PyTorch only on first use, so that `cldps --help` answers at once."""

    def __getattr__(self, name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("cldps_lib.restore"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing restore.py would otherwise put the module in the function's place.
        if not (name == "restore" and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
