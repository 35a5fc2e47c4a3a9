"""Checkpoints: safetensors files that describe themselves and cannot run code.

The `cldps` metadata entry is JSON: `format`, the network's `kind` and `config`, and `training`,
a list with one record for each run that shaped the weights.
"""

import json
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from cldps_lib.errors import InputError
from cldps_lib.images import files
from cldps_lib.images.files import PathLike
from cldps_lib.nn import seeded

FORMAT = 2
STORED_AS = {"measurement_encoder": "tower", "momentum_encoder": "follower"}  # in the files' keys
SHIPPED = Path(__file__).parent / "weights"


class Network(nn.Module):
    """A module that `type(self)(**self.config)` rebuilds."""

    kind: ClassVar[str]

    def __init__(self, **config: Any) -> None:
        super().__init__()
        self.config = config
        self.history: list[dict[str, Any]] = []


Device = torch.device | str


def _renamed(key: str, names: Mapping[str, str]) -> str:
    return re.sub(r"\w+(?=\.)", lambda word: names.get(word[0], word[0]), key)


def _from_format_1(tensors: dict[str, Tensor], header: dict[str, Any]) -> dict[str, Tensor]:
    """A dense encoder's filters and trust become its critic's, whose networks start neutral."""
    config = header.get("config") or header.get("identity") or {}
    if "config" in header:
        config.pop("point", None)
    if "cell_width" not in config:
        return tensors
    config.pop("temperature", None)
    kept = {key: tensor for key, tensor in tensors.items() if not key.endswith("dictionary")}
    return {re.sub(r"(filters|trust)$", r"critic.\1", key): tensor for key, tensor in kept.items()}


def fill(module: nn.Module, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    """Load a file's tensors into a module. Format 1 lacks a critic's networks."""
    fresh = module.state_dict() if header["format"] == 1 else {}
    module.load_state_dict({k: t for k, t in fresh.items() if "critic." in k} | dict(tensors))


def write(path: PathLike, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    flat = {
        _renamed(k, STORED_AS): t.detach().cpu().contiguous().clone() for k, t in tensors.items()
    }
    metadata = {"cldps": json.dumps({"format": FORMAT, **header}, sort_keys=True)}
    files.write(path, safetensors.torch.save(flat, metadata))


def read(path: PathLike) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the header of a file that `write` made."""
    if not Path(path).is_file():
        raise InputError(f"There is no checkpoint at {path}. Check the path.")
    try:
        data = Path(path).read_bytes()  # safetensors itself opens only names in UTF-8
        tensors, length = safetensors.torch.load(data), int.from_bytes(data[:8], "little")
        header = json.loads(json.loads(data[8 : 8 + length])["__metadata__"]["cldps"])
        newer = header["format"] > FORMAT
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is damaged or is not a cldps checkpoint ({error}). Copy or train it again."
        ) from error
    if newer:
        raise InputError(
            f"{path} has checkpoint format {header['format']}, and this release reads up to "
            f"{FORMAT}. Upgrade cldps."
        )
    names = {stored: name for name, stored in STORED_AS.items()}
    tensors = {_renamed(key, names): tensor for key, tensor in tensors.items()}
    return _from_format_1(tensors, header) if header["format"] == 1 else tensors, header


def save(network: Network, path: PathLike, half: bool = False) -> None:
    """Write a network. `half` stores 16-bit floats, as the shipped weights are."""
    tensors = {
        name: tensor.half() if half and tensor.is_floating_point() else tensor
        for name, tensor in network.state_dict().items()
    }
    header = {"kind": network.kind, "config": network.config, "training": network.history}
    write(path, tensors, header)


def load[N: Network](path: PathLike, *classes: type[N]) -> N:
    """Rebuild a network of one of `classes`, frozen and in evaluation mode."""
    tensors, header = read(path)
    by_kind = {cls.kind: cls for cls in classes}
    if header.get("kind") not in by_kind:
        raise InputError(
            f"{path} holds a {header.get('kind')}, but a {' or '.join(by_kind)} is needed here."
        )
    try:
        with seeded(0):
            network = by_kind[header["kind"]](**header["config"])
        fill(network, tensors, header)
        network.history = header["training"]
    except (KeyError, RuntimeError, TypeError) as error:
        raise InputError(f"{path} does not match its own configuration. Copy it again.") from error
    return network.to(memory_format=torch.channels_last).eval().requires_grad_(False)  # type: ignore[call-overload]


@lru_cache(maxsize=8)
def _cached(
    load: Callable[..., Any], name: str, version: object, device: Device, *classes: Any
) -> Any:
    return load(name, *classes).to(device)


def cached(
    name: PathLike, *classes: Any, device: Device = "cpu", load: Callable[..., Any] = load
) -> Any:
    """`load(name, *classes)` on a device: read once, and again if the file or folder changes."""
    return _cached(load, str(name), files.stamp(name), torch.device(device), *classes)


def fingerprint(module: nn.Module) -> str:
    """A short hash of a module's weights."""
    tensors = (tensor.detach().cpu().flatten() for tensor in module.state_dict().values())
    return files.sha(b"".join(tensor.view(torch.uint8).numpy().tobytes() for tensor in tensors))[
        :12
    ]
