"""A small diffusion prior on blur kernels, for the baselines that need one (CL-DPS, G.1)."""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cldps_lib import checkpoints
from cldps_lib.checkpoints import Network
from cldps_lib.diffusion.prior import per_picture
from cldps_lib.networks import UNet, pad_to_multiple
from cldps_lib.operators.kernels import gaussian_kernel, path_kernel
from cldps_lib.training import Task

SPREAD = 0.1  # of the taps of a kernel whose peak is 1


class KernelPrior(Network):
    """A denoiser for kernels (B, 1, n, n), each scaled so that its peak is 1."""

    kind = "kernel prior"

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(1, 16), nn.SiLU(), nn.Linear(16, 16))
        self.unet = UNet(6, 4, (16, 32, 48, 64), (1, 1, 1, 2), context=16)

    def forward(self, k: Tensor, sigma: float | Tensor) -> Tensor:
        sigma, n = per_picture(sigma, k), k.shape[-1]
        spread = (sigma**2 + SPREAD**2).sqrt()
        cells = F.pixel_unshuffle(pad_to_multiple(k / spread, 2 * self.unet.multiple), 2)
        axis = (torch.arange(cells.shape[-1]).to(k) - n / 4) / 8  # kernels are centred
        place = torch.stack(torch.meshgrid(axis, axis, indexing="ij")).expand(len(k), -1, -1, -1)
        out = self.unet(torch.cat([cells, place], 1), self.embed(sigma.flatten(1).log() / 2 + 1))
        return (
            SPREAD / spread * (SPREAD * k / spread + sigma * F.pixel_shuffle(out, 2)[..., :n, :n])
        )


@cache
def shipped_kernel_prior(device: torch.device) -> KernelPrior:
    return checkpoints.load(checkpoints.SHIPPED / "kernels.safetensors", KernelPrior).to(device)


class KernelDenoising(Task):
    """Five random paths to each Gaussian, with the paper's ranges."""

    network: KernelPrior

    def __init__(self, prior: KernelPrior, batch: int = 16) -> None:
        super().__init__()
        self.network, self.batch = prior, batch
        self.settings = {"task": "kernel denoising", "data": "synthetic", "batch": batch}

    def forward(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        kernels = [
            path_kernel(rng, rng.uniform(0.2, 1))
            if rng.random() < 5 / 6
            else gaussian_kernel(rng.uniform(0.1, 5))
            for _ in range(self.batch)
        ]
        k = (
            torch.stack([kernel / kernel.max() for kernel in kernels])[:, None]
            .float()
            .to(self.device)
        )
        sigma = per_picture(torch.from_numpy(10 ** rng.uniform(-1.7, 0.6, self.batch)), k)
        error = self.network(k + sigma * torch.randn_like(k), sigma) - k
        return {"denoising": (error.square() * (sigma**-2 + SPREAD**-2)).mean()}
