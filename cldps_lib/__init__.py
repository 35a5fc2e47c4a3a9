"""Blind restoration with diffusion priors. `restore` is for photos, `dereverberate` for voices."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from cldps_lib.errors import DivergenceError, InputError, missing_extra

if TYPE_CHECKING:
    from cldps_lib.audio.dereverberation import dereverberate as dereverberate
    from cldps_lib.restore import Result, restore

__all__ = ["DivergenceError", "InputError", "Result", "restore"]


class _Package(ModuleType):
    """Imports PyTorch only on first use, so that `cldps --help` answers at once."""

    def __getattr__(self, name: str) -> Any:
        if name == "dereverberate":  # not in __all__, which must import without the audio extra
            try:
                return import_module("cldps_lib.audio.dereverberation").dereverberate
            except ModuleNotFoundError as error:
                error.add_note(f"cldps: {missing_extra(error)}")
                raise
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("cldps_lib.restore"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing restore.py would otherwise put the module in the function's place.
        if not (name == "restore" and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
