"""Where the work runs: CPU or GPU, alone or as one of torchrun's processes."""

import atexit
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from cldps_lib.errors import InputError

PATIENCE = timedelta(days=7)  # for the slowest process of a sweep. torchrun ends all if one dies


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or else a GPU if there is one. Plain "cuda" is this process's own GPU."""
    if name is None:
        gpus = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
        name = next((kind for kind, there in gpus.items() if there), "cpu")
    if str(name) == "cuda" and "LOCAL_RANK" in os.environ:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    try:
        return torch.empty(0, device=name).device
    except (AssertionError, RuntimeError) as error:
        raise InputError(f"The device {name!r} cannot be used: {error}") from error


@lru_cache(maxsize=16)
def _uploaded(fixed: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    with torch.inference_mode(False):  # a later caller may need gradients
        return fixed.to(device, dtype)


def uploaded_once(fixed: Tensor, x: Tensor) -> Tensor:
    """`fixed.to(x)` for a tensor that never changes, whose copy on another device is kept."""
    if fixed.device == x.device or fixed.requires_grad:
        return fixed.to(x)
    return _uploaded(fixed, x.device, x.dtype)


def uploaded_together(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """Tensors of one type, moved to a device in one transfer."""
    if tensors[0].device == device:
        return list(tensors)
    parts = torch.cat([t.flatten() for t in tensors]).to(device).split([t.numel() for t in tensors])
    return [part.view(t.shape) for part, t in zip(parts, tensors, strict=True)]


def spare_cores(device: torch.device) -> int:
    """How many workers may make examples for this process. A CPU has none to spare."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    share = cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return 0 if device.type == "cpu" else min(max(share - 1, 0), 16)


def mixed_precision(device: torch.device, cpu: bool = False) -> torch.autocast:
    """bfloat16 on GPUs that have it natively, and if `cpu`, on such CPUs too."""
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    native |= cpu and device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


def full_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, enabled=False)


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's own draws, on the CPU and `device`, and then give the caller's state back."""
    if device is not None and device.type == "mps":
        torch.mps.manual_seed(seed % 2**63)
    gpus = [device.index] if device is not None and device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        for generator in (
            torch.default_generator,
            *(torch.cuda.default_generators[i] for i in gpus),
        ):
            generator.manual_seed(seed % 2**63)
        yield


def join_group(device: torch.device) -> tuple[int, int]:
    """This process's rank and the number of processes: (0, 1) unless torchrun started it."""
    if not dist.is_torchelastic_launched():
        return 0, 1
    if not dist.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, timeout=PATIENCE)
        atexit.register(dist.destroy_process_group)  # or its threads can abort the exit
    return dist.get_rank(), dist.get_world_size()


def gathered[T](value: T) -> list[T]:
    """Each process's value, in the order of their ranks."""
    values = [value] * (dist.get_world_size() if dist.is_initialized() else 1)
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def _place() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def own(values: Any) -> Any:
    """This process's share of a batch's values."""
    rank, world = _place()
    if len(values) % world:
        raise InputError(f"A batch of {len(values)} cannot be shared by {world} processes.")
    return values[rank * len(values) // world : (rank + 1) * len(values) // world]


def own_noise(x: Tensor) -> Tensor:
    """White noise like x, which is this process's share of the whole batch's."""
    return own(torch.randn((_place()[1] * len(x), *x.shape[1:]), dtype=x.dtype, device=x.device))


def everyones(x: Tensor) -> Tensor:
    """The whole batch, of which x is this process's share. No gradient passes."""
    parts = [torch.empty_like(x, memory_format=torch.contiguous_format) for _ in range(_place()[1])]
    if len(parts) == 1:
        return x.detach()
    dist.all_gather(parts, x.detach().contiguous())
    return torch.cat(parts)
