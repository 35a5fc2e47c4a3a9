"""Samplers: functions of a denoiser D, a start x (B, C, H, W), falling levels σ, and noise.

CL-DPS's Algorithms 1 and 2 fail as printed; `docs/paper.md` lists the corrections made here.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from cldps_lib.diffusion.prior import Denoiser
from cldps_lib.nn import uploaded_together


class Noise:
    """White noise from one generator a picture, so neither batch nor device changes a draw."""

    def __init__(self, seeds: Sequence[int]) -> None:
        self.generators = [torch.Generator().manual_seed(seed % 2**63) for seed in seeds]
        self.drawn: deque[Tensor] = deque()

    def _draw(self, x: Tensor) -> Tensor:
        draws = [torch.randn(x.shape[1:], generator=g, dtype=x.dtype) for g in self.generators]
        return torch.stack(draws)

    def ahead(self, *xs: Tensor) -> None:
        """Draw now for the next calls of `like`, on `xs` in turn, which then cost one upload."""
        self.drawn.extend(uploaded_together([self._draw(x) for x in xs], xs[0].device))

    def like(self, x: Tensor) -> Tensor:
        return self.drawn.popleft() if self.drawn else self._draw(x).to(x.device)


Sampler = Callable[[Denoiser, Tensor, Sequence[float], Noise], Tensor]


def ddpm_step(x: Tensor, estimate: Tensor, sigma: float, after: float, noise: Noise) -> Tensor:
    """Draw the state at level `after`, given the one at σ and that the estimate is the picture."""
    kept = (after / sigma) ** 2
    mean = estimate.lerp(x, kept)
    return mean + after * math.sqrt(1 - kept) * noise.like(x) if after > 0 else mean


def ddpm(denoise: Denoiser, x: Tensor, levels: Sequence[float], noise: Noise) -> Tensor:
    """Ancestral sampling (Ho et al., arXiv:2006.11239), as in Algorithm 1."""
    for sigma, after in pairwise(levels):
        x = ddpm_step(x, denoise(x, sigma), sigma, after, noise)
    return x


def dpmpp(denoise: Denoiser, x: Tensor, levels: Sequence[float], noise: Noise) -> Tensor:
    """DPM-Solver++(2M) (Lu et al., arXiv:2211.01095), as in Algorithm 2: second order."""
    previous: tuple[Tensor, float] | None = None
    for sigma, after in pairwise(levels):
        target = estimate = denoise(x, sigma)
        if after > 0:
            h = math.log(sigma / after)
            if previous is not None:
                target = estimate + h / (2 * previous[1]) * (estimate - previous[0])
            previous = estimate, h
        x = target.lerp(x, after / sigma)
    return x


SAMPLERS: dict[str, Sampler] = {"ddpm": ddpm, "dpmpp": dpmpp}


BLOCK = 50  # Langevin steps whose noise is drawn in one call
AHEAD = 10  # such blocks to an upload


def langevin(
    gradient: Callable[[Tensor], Tensor],
    k: Tensor,
    step: Tensor,
    steps: int,
    noise: Noise,
    sparsity: float | Tensor = 0.0,
) -> Tensor:
    """Walk k (B, ...) towards a draw from exp(−U(k) − sparsity·‖k‖₁), given the gradient of U.

    The walk is stable while `step` is below 4 / λ, where λ is U's largest curvature.
    """
    lengths = [min(BLOCK, steps - done) for done in range(0, steps, BLOCK)]
    blocks = [k[:, None].expand(-1, length, *k.shape[1:]) for length in lengths]
    for i, block in enumerate(blocks):
        if i % AHEAD == 0:
            noise.ahead(*blocks[i : i + AHEAD])
        for kick in noise.like(block).transpose(0, 1) * step.sqrt():
            slope = gradient(k) + sparsity * k.sign()
            k = torch.addcmul(k + kick, slope, step, value=-0.5)
    return k
