"""Turning what a user names as `prior` into a denoiser."""

from pathlib import Path

import torch
from torch import Tensor, nn

from cldps_lib import checkpoints
from cldps_lib.checkpoints import SHIPPED, cached
from cldps_lib.diffusion.prior import Denoiser, Prior
from cldps_lib.diffusion.published import load_diffusers, load_guided_diffusion
from cldps_lib.errors import InputError
from cldps_lib.images.files import PathLike
from cldps_lib.nn import mixed_precision, tiled

PriorLike = PathLike | Denoiser | None


class Tiled(nn.Module):
    """The compact prior, a tile at a time: so that its memory does not grow with the picture."""

    def __init__(self, prior: Prior, rough: bool = False) -> None:
        super().__init__()
        self.prior, self.rough = prior, rough

    def forward(self, x: Tensor, sigma: float | Tensor) -> Tensor:
        with mixed_precision(x.device, cpu=self.rough):
            return tiled(lambda tile: self.prior(tile, sigma), x, size=512, overlap=32)


def in_low_precision(prior: Denoiser) -> Denoiser:
    """The compact prior in bfloat16 where the CPU has it. Samplers would amplify the rounding."""
    return Tiled(prior.prior, rough=True) if isinstance(prior, Tiled) else prior


def _load(name: str) -> nn.Module:
    path = Path(name)
    if path.suffix in (".pt", ".pth", ".ckpt"):
        if not path.is_file():
            raise InputError(f"There is no checkpoint at {path}. Check the path.")
        return load_guided_diffusion(path)
    if path.is_file() or path.suffix == ".safetensors":
        return Tiled(checkpoints.load(path, Prior))
    return load_diffusers(name)


def load_prior(prior: PriorLike = None, device: torch.device | str = "cpu") -> Denoiser:
    """The shipped prior, a checkpoint file, a diffusers model's name or folder, or any denoiser."""
    if callable(prior):
        return prior.to(device) if isinstance(prior, nn.Module) else prior
    return cached(prior or SHIPPED / "prior.safetensors", device=device, load=_load)
