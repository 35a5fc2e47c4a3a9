"""DDRM, which needs the true kernel.

Kawar et al., "Denoising Diffusion Restoration Models", arXiv:2201.11793.
It is GibbsDDRM that never redraws the kernel.
"""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from torch import Tensor

from cldps_lib.errors import InputError
from cldps_lib.estimation.fit import unwrapped
from cldps_lib.methods.base import Problem, Solution
from cldps_lib.methods.gibbsddrm import GibbsDDRM
from cldps_lib.methods.sampling import Sampling
from cldps_lib.nn.settings import NoiseRange, Share
from cldps_lib.operators import Convolution


@dataclass(frozen=True)
class DDRM(Sampling):
    """A camera's nonlinearity is ignored."""

    steps: Annotated[int, Field(ge=1, le=1000)] = GibbsDDRM.steps
    noise_range: NoiseRange | None = GibbsDDRM.noise_range
    etas: tuple[Share, Share, Share] = GibbsDDRM.etas
    informed = True

    def draw(self, problem: Problem, prepared: Tensor) -> Solution:
        operator = problem.known("ddrm")
        blur = unwrapped(operator)[0]
        if not isinstance(blur, Convolution):
            raise InputError(
                f"DDRM needs a convolution: no FFT diagonalises a {type(blur).__name__}."
            )
        kernel = blur.kernel.to(problem.y).expand(len(problem.y), -1, -1)
        sampler = GibbsDDRM(self.steps, self.noise_range, rounds=0, etas=self.etas)
        return Solution(sampler.sample(problem, kernel)[0], [operator] * len(kernel))
