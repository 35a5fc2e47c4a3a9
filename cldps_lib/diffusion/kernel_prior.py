"""A small diffusion prior on blur kernels, for the baselines that need one (CL-DPS, G.1)."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cldps_lib import checkpoints
from cldps_lib.checkpoints import Network
from cldps_lib.diffusion.prior import per_picture
from cldps_lib.networks import UNet, pad_to_multiple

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
