"""The errors that users are meant to read. The command prints them without a traceback."""

from collections.abc import Collection, Mapping
from dataclasses import fields, is_dataclass, replace
from numbers import Integral, Real
from typing import Any, TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """A file or value cannot be used. The message names it and the remedy."""


class FileError(InputError):
    """One picture or recording cannot be read or written. The others in its folder may be fine."""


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


def with_settings(method: T, settings: Mapping[str, Any]) -> T:
    """A dataclass with some of its fields changed, after `check_settings`."""
    check_settings(
        settings, {f.name: f.default for f in fields(method)} if is_dataclass(method) else {}
    )
    return replace(method, **settings) if settings else method  # type: ignore[type-var]


def missing_extra(error: ModuleNotFoundError) -> str:
    """Which of the package's extras brings a module."""
    extras = dict.fromkeys(("soundfile", "soxr", "nara_wpe"), "audio")
    extra = (extras | {"pyroomacoustics": "rooms"}).get(str(error.name), "research")
    return f"this needs {error.name}. Install cldps with its [{extra}] extra."
