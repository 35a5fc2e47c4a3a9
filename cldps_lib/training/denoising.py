"""Denoising score matching, for the priors on pictures and on kernels."""

import math

import numpy as np
import torch
from torch import Tensor

from cldps_lib.datasets.photos import Photos
from cldps_lib.datasets.stream import Stream
from cldps_lib.diffusion import KernelPrior, Prior
from cldps_lib.diffusion.prior import TAP_SPREAD, output_scale
from cldps_lib.nn import dihedral, own, own_noise, per_picture, recolour
from cldps_lib.operators import gaussian_kernel, path_kernel
from cldps_lib.training.loop import Task


class Denoising(Task):
    """Denoising score matching on crops of `size` px."""

    network: Prior
    stream: Stream

    def __init__(self, prior: Prior, photos: Photos, batch: int, size: int, seed: int) -> None:
        super().__init__()

        def crop(rng: np.random.Generator) -> Tensor:
            return recolour(dihedral(photos.crop(size, rng), rng.integers(8)), rng)

        self.network, self.batch, self.stream = prior, batch, Stream(crop, seed, batch)
        self.settings = {"task": "denoising", **photos.settings, "batch": batch, "size": size}

    def forward(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        x = torch.stack([crop for crop, _ in self.stream.draw(step, rng)]).to(self.device)
        # Restoration lives at moderate noise; a few draws cover the rest of the schedule.
        usual = rng.normal(math.log(0.115), 0.7, self.batch)
        anywhere = rng.uniform(math.log(0.004), math.log(80), self.batch)
        levels = np.exp(np.where(rng.random(self.batch) < 0.08, anywhere, usual))
        sigma = per_picture(torch.from_numpy(own(levels)), x)
        error = self.network(x + sigma * own_noise(x), sigma) - x
        return {"denoising": (error / output_scale(sigma)).square().mean()}


def _kernel(rng: np.random.Generator) -> Tensor:
    path = rng.random() < 5 / 6
    k = path_kernel(rng, rng.uniform(0.2, 1)) if path else gaussian_kernel(rng.uniform(0.1, 5))
    return (k / k.max())[None].float()


class KernelDenoising(Task):
    """Five random paths to each Gaussian, with the paper's ranges."""

    network: KernelPrior
    stream: Stream

    def __init__(self, prior: KernelPrior, batch: int, seed: int) -> None:
        super().__init__()
        self.network, self.batch, self.stream = prior, batch, Stream(_kernel, seed, batch)
        self.settings = {"task": "kernel denoising", "data": "synthetic", "batch": batch}

    def forward(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        k = torch.stack([kernel for kernel, _ in self.stream.draw(step, rng)]).to(self.device)
        sigma = per_picture(torch.from_numpy(10 ** own(rng.uniform(-1.7, 0.6, self.batch))), k)
        error = self.network(k + sigma * own_noise(k), sigma) - k
        return {"denoising": (error / output_scale(sigma, TAP_SPREAD)).square().mean()}
