"""A hash of everything that a result depends on, so that a sweep never reuses a stale row."""

import ast
import hashlib
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType

import numpy as np
from torch import Tensor, nn

from cldps_lib.checkpoints import SHIPPED, fingerprint

PACKAGE = SHIPPED.parent
COMPUTING = ("contrastive", "diffusion", "methods", "operators", "networks.py", "metrics.py")


def _sha(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


@cache
def library_version() -> str:
    """Covers the shipped weights, and the code (not comments or layout) that computes results."""
    sources = [
        p for p in sorted(PACKAGE.rglob("*.py")) if {*p.relative_to(PACKAGE).parts} & {*COMPUTING}
    ]
    code = [ast.dump(ast.parse(path.read_bytes())) for path in sources]
    return digest([code, sorted(SHIPPED.glob("*.safetensors"))])


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _parts(value: object) -> object:
    """What a value is made of, one level down; or a string, where it has no parts."""
    match value:
        case str() | Path():  # a file counts by its contents
            is_file = len(str(value)) < 250 and Path(value).is_file()
            return _sha(Path(value).read_bytes()) if is_file else repr(str(value))
        case Tensor():
            return [value.detach().cpu().numpy()]
        case np.ndarray():
            return f"{value.shape} {_sha(value.tobytes())}"
        case nn.Module():
            plain = {
                k: v for k, v in vars(value).items() if isinstance(v, int | float | np.ndarray)
            }
            return [type(value), fingerprint(value), getattr(value, "config", None), plain]
        case Mapping():
            return list(value.items())
        case list() | tuple():
            return list(value)
        case set() | frozenset():
            return sorted(value, key=repr)
        case partial():
            return [value.func, value.args, value.keywords]
        case MethodType():
            return [value.__func__, value.__self__]
        case CodeType():
            return [value.co_code.hex(), value.co_consts, value.co_names]
        case ModuleType():
            return value.__name__
        case type() | FunctionType() if _is_installed(value):
            return f"{value.__module__}.{value.__qualname__}"
        case FunctionType():  # a user's own: its code, and all that it can see
            seen = [value.__globals__.get(name) for name in _names(value.__code__)]
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, seen]
        case type():
            return [
                [m for m in vars(base).values() if inspect.isfunction(m)] for base in value.mro()
            ]
        case _ if is_dataclass(value):
            return [type(value), [getattr(value, field.name) for field in fields(value)]]
        case _ if hasattr(value, "__dict__"):
            return [type(value), vars(value)]
    return repr(value)


def _is_installed(value: type | FunctionType) -> bool:
    source = getattr(inspect.getmodule(value), "__file__", None) or ""
    return (value.__module__ or "").startswith("cldps_lib") or "site-packages" in source


def digest(value: object, within: tuple[int, ...] = ()) -> str:
    """Equal for equal settings, weights and code, in any process."""
    if id(value) in within:
        return "itself"
    parts = _parts(value)
    if isinstance(parts, list):
        parts = " ".join(digest(part, (*within, id(value))) for part in parts)
    return _sha(str(parts).encode())
