"""The errors that users are meant to read. The command prints them without a traceback."""

from collections.abc import Collection


class InputError(ValueError):
    """A file or value cannot be used. The message names it and the remedy."""


class PictureError(InputError):
    """One picture cannot be read or written. The others in its folder may be fine."""


class DivergenceError(ArithmeticError):
    """Sampling or training produced NaN or infinity."""


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"Unknown {what} {value!r}. Choose from: {', '.join(choices)}.")
