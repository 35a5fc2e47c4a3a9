"""Where the work runs: CPU or GPU, alone or as one of torchrun's processes."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
import torch.distributed as dist

from cldps_lib.errors import InputError

T = TypeVar("T")


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or else this process's GPU if there is one, or else the CPU."""
    if name is not None:
        try:
            return torch.empty(0, device=name).device
        except (AssertionError, RuntimeError) as error:
            raise InputError(f"The device {name!r} cannot be used: {error}") from error
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("cpu")


def mixed_precision(device: torch.device, cpu: bool = False) -> torch.autocast:
    """bfloat16 on GPUs that have it natively, and if `cpu`, on such CPUs too."""
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    native |= cpu and device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's own draws, on the CPU and `device`, and then give the caller's state back."""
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
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(dist.destroy_process_group)  # or its threads can abort the exit
    return dist.get_rank(), dist.get_world_size()


def gathered(value: T) -> list[T]:
    """Each process's value, in the order of their ranks."""
    values = [value] * (dist.get_world_size() if dist.is_initialized() else 1)
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values
