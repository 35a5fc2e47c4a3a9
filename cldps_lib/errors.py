"""The errors that users are meant to read. The command prints them without a traceback."""

from collections.abc import Collection, Mapping
from numbers import Integral, Real


class InputError(ValueError):
    """A file or value cannot be used. The message names it and the remedy."""


class PictureError(InputError):
    """One picture cannot be read or written. The others in its folder may be fine."""


class DivergenceError(ArithmeticError):
    """Sampling or training produced NaN or infinity."""


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"Unknown {what} {value!r}. Choose from: {', '.join(choices)}.")


def check_settings(settings: Mapping[str, object], defaults: Mapping[str, object]) -> None:
    """Each setting must have a default, and be a switch or a number where that is one."""
    kinds = {
        bool: (bool, "true or false"),
        int: (Integral, "a whole number"),
        float: (Real, "a number"),
    }
    for name, value in settings.items():
        check_choice("setting", name, defaults)
        kind, words = kinds.get(type(defaults[name]), (object, ""))
        if not isinstance(value, kind):
            raise InputError(f"{name} must be {words}, not {value!r}.")
