"""The compact diffusion priors, on pictures and on blur kernels.

Karras et al., "Elucidating the Design Space of Diffusion-Based Generative Models" (EDM),
arXiv:2206.00364. Pictures are in [0, 1] and a noisy one is x + σn, so σ is on the same scale as a
photo's own noise.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cldps_lib.checkpoints import Network
from cldps_lib.nn import UNet, alike, pad_to_multiple, per_picture

Denoiser = Callable[[Tensor, float], Tensor]
"""denoise(x, σ): the mean of the clean pictures (B, C, H, W) given x, which has noise of std σ."""

MEAN, SPREAD, DETAIL = 0.45, 0.25, 0.06  # photos' pixels: mean, std, and std of fine detail
RESIDUAL = 0.15  # the std of what Wiener's estimate of a photo lacks at high noise
TAP_SPREAD = 0.1  # the std of the taps of a kernel whose peak is 1


class Terms(NamedTuple):
    """A preconditioning formula's terms, for one x and σ."""

    inputs: Tensor  # c_in·x, or other maps of about unit variance
    label: Tensor  # c_noise
    estimate: Callable[[Tensor], Tensor]  # the network's output F to c_skip·x + c_out·F
    place: Callable[[Tensor], Tensor] | None = (
        None  # the cells to their coordinates, if it needs them
    )


class Preconditioned(Network):
    """A denoiser made of a U-Net on 2×2 cells, and a `formula` that scales its ends."""

    def __init__(
        self, formula: Callable[[Tensor, Tensor], Terms], unet: UNet, **config: Any
    ) -> None:
        super().__init__(**config)
        self.embed = nn.Sequential(nn.Linear(1, 16), nn.SiLU(), nn.Linear(16, 16))
        self.formula, self.unet = formula, unet

    def forward(self, x: Tensor, sigma: float | Tensor) -> Tensor:
        """D(x, σ) for x (B, C, H, W), and one σ or one for each."""
        inputs, label, estimate, place = self.formula(x, per_picture(sigma, x))
        cells = F.pixel_unshuffle(pad_to_multiple(inputs, 2 * self.unet.multiple), 2)
        if place:
            cells = torch.cat([cells, place(cells).expand(len(x), -1, *cells.shape[2:])], 1)
        out = F.pixel_shuffle(self.unet(cells, self.embed(label.flatten(1))), 2)
        return estimate(out[..., : x.shape[2], : x.shape[3]].to(x.dtype))


def output_scale(sigma: Tensor, spread: float = RESIDUAL) -> Tensor:
    """c_out, for a signal of std `spread`."""
    return (sigma**-2 + spread**-2).rsqrt()


def two_bands(x: Tensor, sigma: Tensor) -> Terms:
    """Fine detail is far weaker than shading, so each gets its own c_in and c_skip."""
    shading = F.avg_pool2d(pad_to_multiple(x, 8) - MEAN, 4)
    coarse = F.interpolate(shading, scale_factor=4, mode="bilinear")[
        ..., : x.shape[2], : x.shape[3]
    ]
    fine, fine_power = x - MEAN - coarse, sigma**2 + DETAIL**2
    inputs = fine / fine_power.sqrt() + coarse / (sigma**2 + 0.25).sqrt()
    skip = MEAN + coarse / (1 + (sigma / SPREAD) ** 2 / 32) + fine * (DETAIL**2 / fine_power)
    label = sigma.clamp(2e-3, 100).log() / 2 + 1
    return Terms(inputs, label, lambda out: skip + output_scale(sigma) * out)


class Prior(Preconditioned):
    """A denoiser for any size of picture. It knows texture, not objects."""

    kind = "prior"

    def __init__(
        self, widths: Sequence[int] = (48, 80, 112), depths: Sequence[int] = (2, 2, 3)
    ) -> None:
        unet = UNet(12, 12, widths, depths, context=16)
        super().__init__(two_bands, unet, widths=list(widths), depths=list(depths))


def _one_band(k: Tensor, sigma: Tensor) -> Terms:
    def place(cells: Tensor) -> Tensor:  # kernels are centred
        axis = (torch.arange(cells.shape[-1], **alike(k)) - k.shape[-1] / 4) / 8
        return torch.stack(torch.meshgrid(axis, axis, indexing="ij"))

    variance, scale = sigma**2 + TAP_SPREAD**2, output_scale(sigma, TAP_SPREAD)
    skip = k * TAP_SPREAD**2 / variance
    return Terms(k / variance.sqrt(), sigma.log() / 2 + 1, lambda out: skip + scale * out, place)


class KernelPrior(Preconditioned):
    """A denoiser for kernels (B, 1, n, n) whose peaks are 1, for the baselines (CL-DPS, G.1)."""

    kind = "kernel prior"

    def __init__(self) -> None:
        super().__init__(_one_band, UNet(6, 4, (16, 32, 48, 64), (1, 1, 1, 2), context=16))
