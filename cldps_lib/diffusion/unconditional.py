"""A prior's own pictures, drawn with no guidance."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cldps_lib.diffusion.prior import Denoiser
from cldps_lib.diffusion.samplers import Noise, dpmpp
from cldps_lib.diffusion.schedules import karras_levels

BATCH = 16


@torch.no_grad()
def prior_samples(
    denoise: Denoiser,
    seeds: Sequence[int],
    size: int,
    steps: int = 14,
    device: torch.device | str = "cpu",
) -> Tensor:
    """One picture (3, size, size) for each seed, by DPM-Solver++ from pure noise."""
    levels, drawn = karras_levels(steps, 20, 0.008), []
    for first in range(0, len(seeds), BATCH):
        noise = Noise(seeds[first : first + BATCH])
        start = 0.5 + levels[0] * noise.like(torch.empty(1, 3, size, size, device=device))
        drawn.append(dpmpp(denoise, start, levels, noise))
    return torch.cat(drawn).clamp(0, 1)
