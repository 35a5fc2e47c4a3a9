"""Settings, checked once against the types and ranges that they are declared with."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import cache
from inspect import signature
from typing import Annotated, Any, get_type_hints

from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter, ValidationError

from cldps_lib.errors import InputError, check_choice


def _falling(levels: tuple[float, float]) -> tuple[float, float]:
    if levels[0] < levels[1]:
        raise ValueError("the higher level comes first")
    return levels


# The upper bounds lie far beyond any use, and keep float32 from overflowing.
Count = Annotated[int, Field(ge=1, le=10**9)]
Natural = Annotated[int, Field(ge=0, le=10**9)]
Positive = Annotated[float, Field(gt=0, le=1e12)]
Weight = Annotated[float, Field(ge=0, le=1e12)]
Share = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(gt=0, le=10)]
Unbounded = Annotated[float, Field(gt=0)]  # may be infinite
Steps = Annotated[int, Field(ge=1, le=10**6)]
Factor = Annotated[float, Field(ge=0, le=1000)]
Level = Annotated[float, Field(gt=0, le=1000)]
NoiseRange = Annotated[tuple[Level, Level], AfterValidator(_falling)]


@cache
def _adapter(owner: Callable[..., Any], name: str) -> TypeAdapter[Any]:
    hint = get_type_hints(owner, include_extras=True).get(name, Any)
    return TypeAdapter(hint, config=ConfigDict(arbitrary_types_allowed=True))


def checked(owner: Callable[..., Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Arguments for a function or a dataclass, converted to the types that it declares."""
    converted = {}
    for name, value in settings.items():
        try:
            converted[name] = _adapter(owner, name).validate_python(value)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].replace("Input", "it").removeprefix("Value error, ")
            raise InputError(f"{name} cannot be {value!r}: {reason}.") from error
    return converted


def with_settings[T](method: T, settings: Mapping[str, Any]) -> T:
    """A dataclass with some of its fields changed."""
    for name in settings:
        check_choice(
            "setting", name, [f.name for f in fields(method)] if is_dataclass(method) else []
        )
    return replace(method, **settings) if settings else method  # type: ignore[type-var]


class Settings:
    """A dataclass whose fields are checked and converted as it is made."""

    def __post_init__(self) -> None:
        defaults = signature(type(self)).parameters
        changed = {k: v for k, v in vars(self).items() if v is not defaults[k].default}
        vars(self).update(checked(type(self), changed))
