"""GibbsDDRM for pictures: the sharp picture and one blur kernel, sampled together.

Murata et al., "GibbsDDRM: A Partially Collapsed Gibbs Sampler for Solving Blind Inverse Problems
with Denoising Diffusion Restoration", arXiv:2301.12686. The sampler is `diffusion.ddrm`.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor

from cldps_lib.diffusion import Noise, alpha_bars, karras_levels, sigma_of
from cldps_lib.diffusion.ddrm import Etas, gibbs
from cldps_lib.estimation.deconvolution import Deconvolution
from cldps_lib.estimation.first_kernel import first_kernel
from cldps_lib.estimation.noise import residual_std
from cldps_lib.methods.base import Problem, Solution
from cldps_lib.methods.sampling import Sampling
from cldps_lib.nn.settings import Count, Level, Natural, NoiseRange, Share, Steps, Weight
from cldps_lib.operators import Convolution


@dataclass(frozen=True)
class GibbsDDRM(Sampling):
    """The defaults suit the shipped prior; `OFFICIAL` holds the authors' settings."""

    steps: Annotated[int, Field(ge=1, le=1000)] = 10
    noise_range: NoiseRange | None = (0.25, 0.04)  # None: DDPM's, evenly in t
    cycles: Steps = 1  # N
    rounds: Natural = 1  # M_t; 0 is the naive blocked sampler, which needs several cycles
    rounds_range: tuple[Weight, Weight] = (0.0, 100.0)  # the noise levels that have rounds
    langevin_steps: Steps = 200
    sparsity: Weight = 2e4  # γ
    shading: Share = 0.05  # see Deconvolution
    size: Count = 61  # of the kernel, at most
    start: Literal["l0", "wide"] = "l0"  # see first_kernel
    floor: Share = 0.0  # an OTF below this counts as 0
    doubt: Level = 1.4  # the residual's std, as a multiple of the estimated one
    etas: tuple[Share, Share, Share] = (1.0, 0.75, 1.0)  # see Etas

    def levels(self) -> list[float]:
        if self.noise_range is not None:
            return karras_levels(self.steps, *self.noise_range)
        return [*sigma_of(alpha_bars())[:: 1000 // self.steps][: self.steps].flip(0).tolist(), 0.0]

    def sample(self, problem: Problem, kernel: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The pictures, and every kernel (B, n, n) on the way from `kernel`."""
        y, levels = problem.y, self.levels()
        walk = (self.langevin_steps, self.sparsity, self.shading)
        model = Deconvolution(
            y, kernel, self.doubt * residual_std(y, problem.noise), self.floor, *walk
        )

        def rounds(sigma: float) -> int:
            return self.rounds if self.rounds_range[0] < sigma <= self.rounds_range[1] else 0

        calls = self.cycles * (self.steps + sum(map(rounds, levels[:-2])))
        with problem.watching(problem.prior, calls, model.canvas.frame) as denoise:
            start, noise = model.canvas.extended(), Noise(problem.seeds)
            x = gibbs(denoise, model, start, levels, noise, Etas(*self.etas), rounds, self.cycles)
        return x[model.canvas.frame], model.kernels

    def prepare(self, problem: Problem) -> Tensor:
        return first_kernel(problem.y, problem.prior, self.start, self.size)

    def draw(self, problem: Problem, prepared: Tensor) -> Solution:
        x, kernels = self.sample(problem, prepared)
        return Solution(x, [Convolution(k) for k in kernels[-1]])


OFFICIAL = GibbsDDRM(
    steps=100,
    noise_range=None,
    rounds=3,
    rounds_range=(0.0, sigma_of(alpha_bars())[700].item()),
    langevin_steps=500,
    sparsity=1000.0,
    shading=1.0,
    size=64,
    start="wide",
    floor=0.05,
    doubt=1.0,
    etas=(0.8, 0.6, 0.9),
)
