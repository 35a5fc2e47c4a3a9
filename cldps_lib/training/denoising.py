"""Denoising score matching, for the priors on pictures and on kernels."""

import math

import numpy as np
import torch
from torch import Tensor

from cldps_lib.datasets.photos import Photos
from cldps_lib.diffusion import KernelPrior, Prior
from cldps_lib.diffusion.prior import TAP_SPREAD, output_scale
from cldps_lib.nn import dihedral, per_picture, recolour
from cldps_lib.operators import gaussian_kernel, path_kernel
from cldps_lib.training.loop import Task


class Denoising(Task):
    """Denoising score matching on crops of `size` px."""

    network: Prior

    def __init__(self, prior: Prior, photos: Photos, batch: int = 12, size: int = 64) -> None:
        super().__init__()
        self.network, self.photos, self.batch, self.size = prior, photos, batch, size
        self.settings = {"task": "denoising", **photos.settings, "batch": batch, "size": size}

    def forward(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        crops = (self.photos.crop(self.size, rng) for _ in range(self.batch))
        x = torch.stack([recolour(dihedral(c, rng.integers(8)), rng) for c in crops]).to(
            self.device
        )
        # Restoration lives at moderate noise; a few draws cover the rest of the schedule.
        usual = rng.normal(math.log(0.115), 0.7, self.batch)
        anywhere = rng.uniform(math.log(0.004), math.log(80), self.batch)
        levels = np.exp(np.where(rng.random(self.batch) < 0.08, anywhere, usual))
        sigma = per_picture(torch.from_numpy(levels), x)
        error = self.network(x + sigma * torch.randn_like(x), sigma) - x
        return {"denoising": (error / output_scale(sigma)).square().mean()}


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
        k = torch.stack([k / k.max() for k in kernels])[:, None].float().to(self.device)
        sigma = per_picture(torch.from_numpy(10 ** rng.uniform(-1.7, 0.6, self.batch)), k)
        error = self.network(k + sigma * torch.randn_like(k), sigma) - k
        return {"denoising": (error / output_scale(sigma, TAP_SPREAD)).square().mean()}
