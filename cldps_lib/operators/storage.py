"""The library's operators, to files and back. They are checkpoints of the kind "operator"."""

from inspect import signature
from typing import Any

from torch import Tensor

from cldps_lib import checkpoints
from cldps_lib.errors import InputError
from cldps_lib.images.files import PathLike, check_destination
from cldps_lib.operators.base import Operator
from cldps_lib.operators.camera import Exposure
from cldps_lib.operators.convolution import Convolution
from cldps_lib.operators.field import Field
from cldps_lib.operators.polar_blurs import Rotation, Zoom
from cldps_lib.operators.subsampling import Downsampling, Inpainting

SUFFIX = ".safetensors"
STORED: dict[str, Any] = {
    cls.__name__: cls
    for cls in (Convolution, Field, Rotation, Zoom, Exposure, Downsampling, Inpainting)
}


def _described(operator: Operator, tensors: dict[str, Tensor]) -> dict[str, Any]:
    """Its class and arguments as JSON. Those that are tensors go into `tensors`."""
    if type(operator) not in STORED.values():
        raise InputError(f"A {type(operator).__name__} cannot be saved, only: {', '.join(STORED)}.")
    arguments = {}
    given = {name: getattr(operator, name) for name in signature(type(operator)).parameters}
    for name, value in given.items():
        if isinstance(value, Tensor):
            tensors[name] = value
        else:
            arguments[name] = _described(value, tensors) if isinstance(value, Operator) else value
    own = [name for name, value in given.items() if isinstance(value, Tensor)]
    return {"class": type(operator).__name__, "arguments": arguments, "tensors": own}


def _built(described: dict[str, Any], tensors: dict[str, Tensor]) -> Operator:
    arguments = {
        name: _built(value, tensors) if isinstance(value, dict) else value
        for name, value in described["arguments"].items()
    }
    return STORED[described["class"]](**arguments, **{n: tensors[n] for n in described["tensors"]})


def save_operator(operator: Operator, path: PathLike, overwrite: bool = False) -> None:
    check_destination(path, [SUFFIX], overwrite)
    tensors: dict[str, Tensor] = {}
    header = {"kind": "operator", "operator": _described(operator, tensors)}
    checkpoints.write(path, tensors, header)


def load_operator(path: PathLike) -> Operator:
    tensors, header = checkpoints.read(path)
    if header.get("kind") != "operator":
        raise InputError(f"{path} holds a {header.get('kind')}, but an operator is needed here.")
    try:
        return _built(header["operator"], tensors)
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged. Save the operator again.") from error
