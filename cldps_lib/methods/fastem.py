"""FastEM: one EM step on the kernel inside each step of a ΠGDM-guided diffusion.

Laroche et al., "Fast Diffusion EM: A Diffusion Model for Blind Inverse Problems with Application
to Deconvolution", arXiv:2309.00287, with one particle.
"""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from cldps_lib.checkpoints import SHIPPED, cached
from cldps_lib.diffusion import KernelPrior, Noise, ddpm, guided, karras_levels
from cldps_lib.diffusion.guidance import score_weight
from cldps_lib.estimation.first_kernel import first_kernel
from cldps_lib.estimation.noise import residual_std
from cldps_lib.methods.base import Problem, Solution
from cldps_lib.methods.sampling import Sampling
from cldps_lib.nn import power
from cldps_lib.nn.settings import (
    Count,
    Factor,
    Level,
    Natural,
    NoiseRange,
    Positive,
    Steps,
)
from cldps_lib.operators import Canvas, Convolution, centred, normalised, to_otf, to_psf


@dataclass(frozen=True)
class FastEM(Sampling):
    steps: Steps = 12
    noise_range: NoiseRange = (0.25, 0.04)
    size: Count = 61
    start: Literal["l0", "wide"] = "l0"
    splits: Natural = 2  # half-quadratic rounds in an M step
    coupling: Positive = 0.05  # β, of the kernel to its denoised self
    kernel_noise: Level = 0.05  # the level that the kernel denoiser is told
    doubt: Factor = 0.3  # the estimate's error, as a multiple of σ, that the M step allows for

    def _maximise(self, canvas: Canvas, estimate: Tensor, kernel: Tensor, sigma: float) -> Tensor:
        """The M step: alternate the closed-form fit with the kernel denoiser (plug and play)."""
        denoise, x = (
            cached(SHIPPED / "kernels.safetensors", KernelPrior, device=kernel.device),
            canvas.transform(estimate),
        )
        cross = (x.conj() * canvas.completed(to_otf(kernel, canvas.size) * x)).mean(1)
        curvature = power(x).mean(1) + (self.doubt * sigma) ** 2 + self.coupling
        for _ in range(self.splits):
            spectrum = (cross + self.coupling * to_otf(kernel, canvas.size)[:, 0]) / curvature
            fitted = to_psf(spectrum, canvas.size, kernel.shape[-1])[:, None]
            peak = fitted.amax((2, 3), keepdim=True).clamp(min=1e-8)
            kernel = normalised(
                F.threshold(denoise(fitted / peak, self.kernel_noise)[:, 0], 0.03, 0)
            )
        return centred(kernel)

    def prepare(self, problem: Problem) -> Tensor:
        return first_kernel(problem.y, problem.prior, self.start, self.size)

    def draw(self, problem: Problem, prepared: Tensor) -> Solution:
        y, kernel, noise = problem.y, prepared, Noise(problem.seeds)
        canvas, variance = Canvas(y, kernel.shape[-1]), (1.4 * residual_std(y)) ** 2

        def log_likelihood(x: Tensor, sigma: float) -> Tensor:
            """ΠGDM's: the estimate's own error, blurred, widens the noise."""
            blurred = canvas.blurred(x, kernel)
            residual = torch.fft.fft2(canvas.filled(blurred.clone()) - blurred, norm="ortho")
            spread = variance + sigma**2 * power(torch.fft.fft2(kernel, canvas.size))[:, None]
            return -(power(residual) / spread).sum((1, 2, 3)) / 2

        def expect_and_maximise(x: Tensor, sigma: float) -> Tensor:
            nonlocal kernel
            estimate = guided(problem.prior, log_likelihood, score_weight(1), "through")(x, sigma)
            kernel = self._maximise(canvas, estimate, kernel, sigma)
            return estimate

        levels, start = karras_levels(self.steps, *self.noise_range), canvas.extended()
        with problem.watching(expect_and_maximise, self.steps, canvas.frame) as denoise:
            x = ddpm(denoise, start + levels[0] * noise.like(start), levels, noise)
        return Solution(x[canvas.frame], [Convolution(k) for k in kernel])
