"""A hash of everything that a result depends on, so that no stale one passes for current.

Only the library's code and that of a few packages can be vouched for. A user's own code may read
files, other modules or anything else, so it hashes differently every time.
"""

import os
import sys
import uuid
from collections.abc import Mapping
from enum import Enum
from functools import cache, partial
from pathlib import Path
from types import FunctionType, MethodType, ModuleType

import numpy as np
import torch
from torch import Tensor

from cldps_lib.images.files import file_sha, sha

PACKAGE = Path(__file__).parent.parent
TRUSTED = ("cldps_lib", "torch", "torchvision", "diffusers", "deepinv")
UNORDERED = "_use_default_values"  # diffusers lists these names in another order in each process
PLAIN = (type(None), int, float, complex, bytes, range, Enum, np.generic, torch.dtype, torch.device)


@cache
def library_version() -> str:
    """Covers all of the library's code, its weights, and PyTorch's version."""
    files = sorted([*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.safetensors")])
    return sha(" ".join([torch.__version__, *map(file_sha, files)]).encode())


def _release(code: object) -> str | None:
    """The name and version of a class or function from a trusted package."""
    package = (getattr(code, "__module__", None) or "").partition(".")[0]
    if package not in TRUSTED:
        return None
    version = getattr(sys.modules[package], "__version__", "")
    return f"{code.__module__}.{code.__qualname__} {version}"  # type: ignore[attr-defined]


def _parts(value: object) -> object:
    """What a value is made of, one level down; or a string, where it has no parts."""
    match value:
        case _ if hasattr(value, "cldps_version"):  # its author vouches for it
            return [value.cldps_version]
        case str() | Path():  # a file counts by its contents
            return file_sha(value) if os.path.isfile(value) else repr(str(value))  # noqa: PTH113
        case Tensor():
            return [
                str(value.dtype),
                list(value.shape),
                value.detach().cpu().flatten().view(torch.uint8).numpy(),
            ]
        case np.ndarray() if value.dtype != object:
            return f"{value.shape} {value.dtype} {sha(value.tobytes())}"
        case Mapping():
            return [item for item in value.items() if item[0] != UNORDERED]
        case list() | tuple():
            return list(value)
        case set() | frozenset():
            return sorted(value, key=repr)
        case partial():
            return [value.func, value.args, value.keywords]
        case MethodType():
            return [value.__func__, value.__self__]
        case ModuleType() if value.__name__.partition(".")[0] in TRUSTED:
            return value.__name__
        case FunctionType() if name := _release(value):
            return [
                name,
                value.__code__.co_firstlineno,
                [c.cell_contents for c in value.__closure__ or ()],
            ]
        case type() if name := _release(value):
            return name
        case _ if isinstance(value, PLAIN):
            return repr(value)
        case _ if hasattr(value, "__dict__") and (name := _release(type(value))):
            return [name, vars(value)]
    return uuid.uuid4().hex


def digest(value: object, within: tuple[int, ...] = ()) -> str:
    """Equal, in any process, only for values that are sure to compute the same."""
    if id(value) in within:
        return "itself"
    parts = _parts(value)
    if isinstance(parts, list):
        parts = " ".join(digest(part, (*within, id(value))) for part in parts)
    return sha(str(parts).encode())
