"""DPS, which needs the true operator. That may be nonlinear.

Chung et al., "Diffusion Posterior Sampling for General Noisy Inverse Problems", arXiv:2209.14687.
"""

from dataclasses import dataclass

from torch import Tensor

from cldps_lib.diffusion import Noise, ddpm, guided, karras_levels, step_weight
from cldps_lib.methods.base import Problem, Solution
from cldps_lib.methods.sampling import Sampling
from cldps_lib.nn.settings import NoiseRange, Steps, Weight


def misfit(y: Tensor, blurred: Tensor) -> Tensor:
    """‖y − Ax‖₂ for each picture, on the papers' [−1, 1] scale, and as if it were 256 px.

    DPS descends this norm, not its square. The rescaling keeps one step size right at any size.
    """
    return 2 * (y - blurred).flatten(1).norm(dim=1) * (y[0, 0].numel() ** 0.5 / 256)


@dataclass(frozen=True)
class DPS(Sampling):
    steps: Steps = 30
    noise_range: NoiseRange = (0.3, 0.02)
    strength: Weight = 28.0  # ζ
    informed = True

    def draw(self, problem: Problem, prepared: Tensor) -> Solution:
        y, operator, noise = problem.y, problem.known("dps"), Noise(problem.seeds)
        levels = karras_levels(self.steps, *self.noise_range)
        weight = step_weight(self.strength, levels)
        denoise = guided(problem.prior, lambda x, _: -misfit(y, operator(x)), weight, "through")
        start = operator.first_guess(y)
        with problem.watching(denoise, self.steps) as denoise:
            x = ddpm(denoise, start + levels[0] * noise.like(start), levels, noise)
        return Solution(x, [operator] * len(x))
