"""The compact diffusion prior, and how it learns.

Karras et al., "Elucidating the Design Space of Diffusion-Based Generative Models". Pictures are
in [0, 1] and a noisy one is x + σn, so σ is on the same scale as a photo's own noise.
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cldps_lib.checkpoints import Network
from cldps_lib.networks import UNet, pad_to_multiple

Denoiser = Callable[[Tensor, float], Tensor]
"""denoise(x, σ): the mean of the clean pictures (B, C, H, W) given x, which has noise of std σ."""

MEAN, SPREAD, DETAIL = 0.45, 0.25, 0.06  # photos' pixels: mean, std, and std of fine detail


def error_scale(sigma: Tensor) -> Tensor:
    """Roughly the size of what the network must add to the Wiener estimate."""
    return (sigma**-2 + 0.15**-2).rsqrt()


def per_picture(sigma: float | Tensor, x: Tensor) -> Tensor:
    """One noise level, or one for each picture of x, as (B, 1, 1, 1)."""
    return torch.as_tensor(sigma).to(x).reshape(-1, 1, 1, 1).expand(len(x), 1, 1, 1)


class Prior(Network):
    """A denoiser for any size of picture. It sees about 100 px: texture, not objects."""

    kind = "prior"

    def __init__(
        self, widths: Sequence[int] = (48, 80, 112), depths: Sequence[int] = (2, 2, 3)
    ) -> None:
        super().__init__(widths=list(widths), depths=list(depths))
        self.embed = nn.Sequential(nn.Linear(1, 16), nn.SiLU(), nn.Linear(16, 16))
        self.unet = UNet(12, 12, widths, depths, context=16)

    def forward(self, x: Tensor, sigma: float | Tensor) -> Tensor:
        sigma, (height, width) = per_picture(sigma, x), x.shape[-2:]
        # EDM's preconditioning, in two bands: fine detail is far weaker than shading, so the two
        # are scaled apart on the way in, and each gets its own Wiener gain on the way round.
        z = pad_to_multiple(x, 2 * self.unet.multiple) - MEAN
        coarse = F.interpolate(F.avg_pool2d(z, 4), scale_factor=4, mode="bilinear")
        fine, fine_power = z - coarse, sigma**2 + DETAIL**2
        cells = F.pixel_unshuffle(fine / fine_power.sqrt() + coarse / (sigma**2 + 0.25).sqrt(), 2)
        context = self.embed(sigma.flatten(1).clamp(2e-3, 100).log() / 2 + 1)
        residual = F.pixel_shuffle(self.unet(cells, context), 2)
        wiener = coarse / (1 + (sigma / SPREAD) ** 2 / 32) + fine * (DETAIL**2 / fine_power)
        return (MEAN + wiener + error_scale(sigma) * residual)[..., :height, :width]
