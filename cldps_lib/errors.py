"""The errors that users are meant to read. The command prints them without a traceback."""

from collections.abc import Collection


class InputError(ValueError):
    """A file or value cannot be used. The message names it and the remedy."""


class FileError(InputError):
    """One picture or recording cannot be read or written. The others in its folder may be fine."""


class DivergenceError(ArithmeticError):
    """Sampling or training produced NaN or infinity."""


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"Unknown {what} {value!r}. Choose from: {', '.join(choices)}.")


def missing_extra(error: ModuleNotFoundError) -> str:
    """Which of the package's extras brings a module."""
    extras = dict.fromkeys(("soundfile", "soxr", "nara_wpe"), "audio")
    extra = (extras | {"pyroomacoustics": "rooms"}).get(str(error.name), "research")
    return f"this needs {error.name}. Install cldps with its [{extra}] extra."
