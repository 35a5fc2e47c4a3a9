"""A blurred picture as the spectral model that DDRM and its Gibbs sampler work on."""

from dataclasses import dataclass

from torch import Tensor

from cldps_lib.diffusion import Noise, langevin
from cldps_lib.estimation.kernel_fit import KernelFit
from cldps_lib.nn import power
from cldps_lib.operators import Canvas, gradient_power, normalised, to_otf


@dataclass
class Deconvolution:
    """y = k ∗ x + noise, where x fills a canvas whose margin was not seen."""

    y: Tensor
    kernel: Tensor  # (B, n, n), to start from
    noise_level: Tensor  # (B, 1, 1, 1)
    floor: float  # an OTF below this counts as 0
    langevin_steps: int
    sparsity: float  # γ, the Laplace prior's rate
    # The likelihood's weight at the lowest frequencies. Their curvature limits the step, so below
    # 1 the kernel's detail moves that much faster.
    shading: float
    fills_with_noise = True

    def __post_init__(self) -> None:
        self.canvas = Canvas(self.y, self.kernel.shape[-1])
        self.transform, self.invert = self.canvas.transform, self.canvas.invert
        self.kernels: list[Tensor] = []  # every kernel so far
        self._use(self.kernel)

    def _use(self, kernel: Tensor) -> None:
        self.kernels.append(kernel)
        self.exact = to_otf(kernel, self.canvas.size)
        self.otf = self.exact * (self.exact.abs() >= self.floor)

    def measured(self, estimate: Tensor, sigma: float, noise: Noise) -> Tensor:
        # A margin filled from a poor estimate meets y in a seam, which DDRM would turn into
        # ringing. So the estimate first moves towards y, as far as its uncertainty σ allows.
        mean = self.transform(estimate)
        gain = self.otf.conj() / (power(self.otf) + (self.noise_level / sigma) ** 2 + 0.01)
        blurred = self.invert(self.exact * self.canvas.wiener(self.exact, gain, mean, mean))
        return self.transform(self.canvas.filled(blurred + self.noise_level * noise.like(estimate)))

    def resample(self, estimate: Tensor, sigma: float, noise: Noise) -> None:
        """Langevin steps on the kernel's posterior, if the estimate were the picture."""
        kernel, size, clean = self.kernels[-1], self.canvas.size, self.transform(estimate)
        penalty = gradient_power(size, estimate)
        weight = (penalty + 0.05 * self.shading) / (penalty + 0.05) / self.noise_level**2
        fit = KernelFit(
            clean, self.canvas.completed(self.exact * clean), weight, size, len(kernel[0])
        )
        step = 1 / fit.largest_curvature().clamp(min=1e6)
        self._use(
            normalised(
                langevin(fit.gradient, kernel, step, self.langevin_steps, noise, self.sparsity)
            )
        )
