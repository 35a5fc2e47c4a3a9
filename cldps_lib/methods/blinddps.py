"""BlindDPS: two diffusions side by side, one for the picture and one for its kernel.

Chung et al., "Parallel Diffusion Models of Operator and Image for Blind Inverse Problems",
arXiv:2211.10656.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor

from cldps_lib.checkpoints import SHIPPED, cached
from cldps_lib.diffusion import KernelPrior, Noise, ddpm_step, karras_levels, step_weight
from cldps_lib.estimation.first_kernel import first_kernel
from cldps_lib.methods.base import Problem, Solution
from cldps_lib.methods.dps import misfit
from cldps_lib.methods.sampling import Sampling
from cldps_lib.nn.settings import Count, Level, NoiseRange, Share, Steps, Weight
from cldps_lib.operators import Convolution, normalised


@dataclass(frozen=True)
class BlindDPS(Sampling):
    steps: Steps = 24
    noise_range: NoiseRange = (0.3, 0.03)
    kernel_noise: Level = 0.5  # the kernel's noise levels, as a multiple of the picture's
    strength: Weight = 28.0
    kernel_strength: Weight = 0.2
    sparsity: Share = 0.05  # taps below this share of the peak are dropped
    size: Count = 61
    start: Literal["l0", "wide"] = "l0"

    def prepare(self, problem: Problem) -> Tensor:
        return first_kernel(problem.y, problem.prior, self.start, self.size)

    def draw(self, problem: Problem, prepared: Tensor) -> Solution:
        y, noise = problem.y, Noise(problem.seeds)
        levels, ratio = karras_levels(self.steps, *self.noise_range), self.kernel_noise
        kernel_prior, weight = (
            cached(SHIPPED / "kernels.safetensors", KernelPrior, device=y.device),
            step_weight(1, levels),
        )
        x = y + levels[0] * noise.like(y)
        k = prepared[:, None]
        k = k / k.amax((2, 3), keepdim=True) + ratio * levels[0] * noise.like(k)
        with problem.watching(problem.prior, self.steps) as denoise:
            for sigma, after in pairwise(levels):
                with torch.enable_grad():
                    x, k = x.requires_grad_(), k.requires_grad_()
                    picture, taps = denoise(x, sigma), kernel_prior(k, ratio * sigma)
                    least = self.sparsity * taps.amax((2, 3), keepdim=True).detach()
                    kernel = normalised((taps * (taps > least))[:, 0])
                    loss = misfit(y, Convolution(kernel)(picture)).sum()
                    down_x, down_k = torch.autograd.grad(loss, (x, k))
                picture = picture - self.strength * weight(sigma) * down_x
                taps = taps - self.kernel_strength * weight(sigma) * down_k
                noise.ahead(x, k)
                x = ddpm_step(x, picture, sigma, after, noise)
                k = ddpm_step(k, taps, ratio * sigma, ratio * after, noise)
        return Solution(x, [Convolution(one) for one in kernel.detach()])
