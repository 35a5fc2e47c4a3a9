"""A blurred picture as the spectral model that DDRM and its Gibbs sampler work on."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cldps_lib.diffusion.langevin import langevin
from cldps_lib.diffusion.samplers import Noise
from cldps_lib.operators.canvas import Canvas, gradient_power, kernel_gains
from cldps_lib.operators.kernel_fit import KernelFit, unit_sum


@dataclass(frozen=True)
class KernelWalk:
    """How the kernel is redrawn."""

    steps: int  # of Langevin dynamics
    sparsity: float  # γ, the Laplace prior's rate
    # The likelihood's weight at the lowest frequencies. Their curvature limits the step, so below
    # 1 the kernel's detail moves that much faster.
    shading: float


class Deconvolution:
    """y = k ∗ x + noise, where x fills a canvas whose margin was not seen.

    `noise_level` is (B, 1, 1, 1). Gains below `floor` count as 0.
    """

    def __init__(
        self, y: Tensor, kernel: Tensor, noise_level: Tensor, floor: float, walk: KernelWalk
    ) -> None:
        self.canvas = Canvas(y, kernel.shape[-1])
        self.noise_level, self.floor, self.walk = noise_level, floor, walk
        self.kernels: list[Tensor] = []  # every kernel so far
        self._use(kernel)

    def _use(self, kernel: Tensor) -> None:
        self.kernels.append(kernel)
        self.exact = kernel_gains(kernel, self.canvas.size)
        self.gains = self.exact * (self.exact.abs() >= self.floor)

    def transform(self, x: Tensor) -> Tensor:
        return torch.fft.rfft2(x, norm="ortho")

    def invert(self, coefficients: Tensor) -> Tensor:
        return torch.fft.irfft2(coefficients, self.canvas.size, norm="ortho")

    def _fill(self, clean: Tensor, extra: Tensor | float = 0) -> Tensor:
        return self.transform(self.canvas.filled(self.invert(self.exact * clean) + extra))

    def measured(self, estimate: Tensor, sigma: float, noise: Noise) -> Tensor:
        # A margin filled from a poor estimate meets y in a seam, which DDRM would turn into
        # ringing. So the estimate first moves towards y, as far as its uncertainty σ allows.
        clean = start = self.transform(estimate)
        wiener = self.gains.conj() / (
            self.gains.abs() ** 2 + (self.noise_level / sigma) ** 2 + 0.01
        )
        for _ in range(2):
            clean = start + wiener * (self._fill(clean) - self.exact * start)
        return self._fill(clean, self.noise_level * noise.like(estimate))

    def fit(self, estimate: Tensor) -> KernelFit:
        """The negative log-likelihood of a kernel, if the estimate were the picture."""
        clean, roughness = self.transform(estimate), gradient_power(self.canvas.size, estimate)
        weight = (roughness + 0.05 * self.walk.shading) / (roughness + 0.05) / self.noise_level**2
        return KernelFit(
            clean, self._fill(clean), weight, self.canvas.size, len(self.kernels[-1][0])
        )

    def resample(self, estimate: Tensor, sigma: float, noise: Noise) -> None:
        fit, walk = self.fit(estimate), self.walk
        step = 1 / fit.largest_curvature().clamp(min=1e6)
        kernel = langevin(fit.gradient, self.kernels[-1], step, walk.steps, noise, walk.sparsity)
        self._use(unit_sum(kernel))
